package concurrency

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/grpcguard/grpcguard/internal/methods"
	"github.com/grpcguard/grpcguard/internal/permit"
	"github.com/grpcguard/grpcguard/internal/wire"
	"github.com/grpcguard/grpcguard/limiter"
)

// closedHint is about how long a client needs to find another replica.
const closedHint = 250 * time.Millisecond

// Config configures [New]. The zero value limits nothing.
type Config struct {
	// MaxInFlight is how many unary handlers may run at once. Default: no limit.
	MaxInFlight int
	// MaxQueue is how many calls may wait. Negative means none. Default: four
	// times MaxInFlight.
	MaxQueue int
	// MaxWait is how long a call may wait before it is shed. Default: 1 s.
	MaxWait time.Duration
	// Weights says, by full method name, how many calls one call counts as. Default: 1.
	Weights map[string]int
	// LimitInfrastructure applies the limit to the health service too.
	LimitInfrastructure bool
}

// Interceptor applies a concurrency limit to a server's unary calls.
type Interceptor struct {
	limit               *limiter.Concurrency // nil if there is none
	weights             map[string]int
	limitInfrastructure bool
}

// New checks cfg and returns an interceptor.
func New(cfg Config) (*Interceptor, error) {
	switch {
	case cfg.MaxInFlight < 0:
		return nil, fmt.Errorf("concurrency: MaxInFlight must not be negative, but is %d", cfg.MaxInFlight)
	case cfg.MaxInFlight == 0 && (cfg.MaxQueue != 0 || cfg.MaxWait != 0 || len(cfg.Weights) > 0):
		return nil, errors.New("concurrency: MaxQueue, MaxWait and Weights have no effect without MaxInFlight")
	case cfg.MaxInFlight == 0:
		return &Interceptor{}, nil
	}
	limit, err := limiter.NewConcurrency(cfg.MaxInFlight, limiter.ConcurrencyConfig{MaxQueue: cfg.MaxQueue, MaxWait: cfg.MaxWait})
	if err != nil {
		return nil, fmt.Errorf("concurrency: %w", err)
	}
	weights, err := cfg.checkedWeights()
	if err != nil {
		return nil, fmt.Errorf("concurrency: Weights: %w", err)
	}
	return &Interceptor{limit, weights, cfg.LimitInfrastructure}, nil
}

func (cfg Config) checkedWeights() (map[string]int, error) {
	table, err := methods.Load(nil)
	if err != nil {
		return nil, err
	}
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
	}
}

// UnaryServerInterceptor returns the interceptor for unary calls.
func (i *Interceptor) UnaryServerInterceptor() grpc.UnaryServerInterceptor {
	return func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		if i.limit == nil || !i.limitInfrastructure && methods.Infrastructure(info.FullMethod) {
			return handler(ctx, req)
		}
		c := &call{Context: ctx, limit: i.limit, weight: max(i.weights[info.FullMethod], 1)}
		if err := c.Enter(ctx); err != nil {
			return nil, err
		}
		defer func() { c.permit.Release(c.outcome) }()
		return handler(c, req)
	}
}

// call is the context of a limited call, and its permit.Holder.
type call struct {
	context.Context
	limit   *limiter.Concurrency
	weight  int
	permit  limiter.Permit
	outcome limiter.Outcome
}

var _ permit.Holder = (*call)(nil)

func (c *call) Value(key any) any {
	if _, ok := key.(permit.ContextKey); ok {
		return c
	}
	return c.Context.Value(key)
}

func (c *call) Leave() { c.permit.Release(limiter.Skipped) }

func (c *call) Skip() { c.outcome = limiter.Skipped }

func (c *call) Enter(ctx context.Context) (err error) {
	if c.permit.Held() {
		return nil
	}
	if c.permit, err = c.limit.Acquire(ctx, c.weight); err != nil {
		return refuse(ctx, err)
	}
	c.outcome = limiter.Ran
	return nil
}

func refuse(ctx context.Context, err error) error {
	if shed, ok := errors.AsType[*limiter.OverloadedError](err); ok {
		return wire.Hint(ctx, wire.Overloaded, "the server is overloaded; retry after the delay given", shed.RetryAfter)
	}
	if errors.Is(err, limiter.ErrClosed) {
		return wire.Hint(ctx, wire.Overloaded, "the server is shutting down; retry after the delay given", wire.Spread(closedHint))
	}
	return status.FromContextError(err).Err()
}
