package concurrency

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc"

	"github.com/grpcguard/grpcguard/interceptors/internal/methods"
	"github.com/grpcguard/grpcguard/limiter"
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
type Interceptor struct {
	limit               *limiter.Concurrency // nil if there is none
	weights             map[string]int
	limitInfrastructure bool
	methods             methods.Table
	observer            observe.Observer // nil if there is none
	unwatch             func()
}

// New checks cfg and returns an interceptor.
func New(cfg Config) (*Interceptor, error) {
	if cfg.Adaptive {
		cfg.MaxInFlight = cmp.Or(cfg.MaxInFlight, limiter.DefaultMaxInFlight)
	}
	switch {
	case cfg.MaxInFlight < 0:
		return nil, fmt.Errorf("concurrency: MaxInFlight must not be negative, but is %d", cfg.MaxInFlight)
	case cfg.MinInFlight != 0 && !cfg.Adaptive:
		return nil, errors.New("concurrency: MinInFlight has no effect without Adaptive")
	case cfg.MinInFlight < 0 || cfg.MinInFlight > cfg.MaxInFlight:
		return nil, fmt.Errorf("concurrency: MinInFlight must be from 1 to MaxInFlight (%d), not %d", cfg.MaxInFlight, cfg.MinInFlight)
	case cfg.MaxInFlight == 0 && (cfg.MaxQueue != 0 || cfg.MaxWait != 0 || len(cfg.Weights) > 0):
		return nil, errors.New("concurrency: MaxQueue, MaxWait and Weights have no effect without MaxInFlight or Adaptive")
	case cfg.MaxInFlight == 0:
		return &Interceptor{}, nil
	}
	limit, err := limiter.NewConcurrency(cfg.MaxInFlight, limiter.ConcurrencyConfig{
		MaxQueue: cfg.MaxQueue, MaxWait: cfg.MaxWait, Adaptive: cfg.Adaptive, MinInFlight: cfg.MinInFlight,
	})
	if err != nil {
		return nil, fmt.Errorf("concurrency: %w", err)
	}
	table, err := methods.Load(nil)
	if err != nil {
		return nil, fmt.Errorf("concurrency: %w", err)
	}
	weights, err := cfg.checkedWeights(table)
	if err != nil {
		return nil, fmt.Errorf("concurrency: Weights: %w", err)
	}
	return &Interceptor{limit, weights, cfg.LimitInfrastructure, table, cfg.Observer, watch(cfg.Observer, limit)}, nil
}

func (cfg Config) checkedWeights(table methods.Table) (map[string]int, error) {
	weights := map[string]int{}
	for name, weight := range cfg.Weights {
		m, err := table.Find(name)
		switch {
		case err != nil:
			return nil, err
		case m.Streams():
			return nil, fmt.Errorf("%s is a stream, and streams hold no permit", m.Name)
		case weight < 1 || weight > cfg.MaxInFlight:
			return nil, fmt.Errorf("%s must weigh from 1 to MaxInFlight (%d), not %d", m.Name, cfg.MaxInFlight, weight)
		}
		weights[m.Name] = weight
	}
	return weights, nil
}

// Close sheds the queued calls and all later ones. Running handlers go on.
func (i *Interceptor) Close() {
	if i.limit != nil {
		i.limit.Close()
		i.unwatch()
	}
}

// UnaryServerInterceptor returns the interceptor for unary calls.
func (i *Interceptor) UnaryServerInterceptor() grpc.UnaryServerInterceptor {
	return func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (_ any, err error) {
		if i.limit == nil || !i.limitInfrastructure && methods.Infrastructure(info.FullMethod) {
			return handler(ctx, req)
		}
		c := &call{Context: ctx, from: i, method: info.FullMethod}
		if err := c.Enter(ctx); err != nil {
			return nil, err
		}
		defer func() { c.finish(err) }()
		return handler(c, req)
	}
}
