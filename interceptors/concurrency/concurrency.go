package concurrency

import (
	"fmt"
	"time"

	"google.golang.org/grpc"

	"github.com/grpcguard/grpcguard/interceptors/internal/grpcserver"
	"github.com/grpcguard/grpcguard/interceptors/internal/guard"
	"github.com/grpcguard/grpcguard/observe"
)

// Config configures [New]. The zero value limits nothing.
type Config struct {
	// Adaptive finds the limit from the handlers' latency, and follows it as capacity changes.
	Adaptive bool
	// MaxInFlight is how many unary handlers may run at once. Default: no limit.
	// With Adaptive it is the ceiling. Default: limiter.DefaultMaxInFlight.
	MaxInFlight int
	// MinInFlight is the floor of an adaptive limit. Default: 1.
	MinInFlight int
	// MaxQueue is how many calls may wait. Negative means none. Default: four
	// times MaxInFlight, of which an adaptive limit uses what can drain in time.
	MaxQueue int
	// MaxWait is how long a call may wait before it is shed. Default: 1 s.
	MaxWait time.Duration
	// Weights says, by full method name, how many calls one call counts as. Default: 1.
	Weights map[string]int
	// LimitInfrastructure applies the limit to the health service too.
	LimitInfrastructure bool
	// Observer is told of each limited call, and can read the load and the limit until Close. Default: none.
	Observer observe.Observer
}

// Interceptor applies a concurrency limit to a server's unary calls.
type Interceptor struct{ guard *guard.Guard }

// New checks cfg and returns an interceptor.
func New(cfg Config) (*Interceptor, error) {
	g, err := guard.New(guard.Config{Admission: (*guard.AdmissionConfig)(&cfg)})
	if err != nil {
		return nil, fmt.Errorf("concurrency: %w", err)
	}
	return &Interceptor{g}, nil
}

// UnaryServerInterceptor returns the interceptor for unary calls.
func (i *Interceptor) UnaryServerInterceptor() grpc.UnaryServerInterceptor {
	return grpcserver.Unary(i.guard)
}

// Close sheds the queued calls and all later ones. Running handlers go on.
func (i *Interceptor) Close() { i.guard.StopAdmitting() }
