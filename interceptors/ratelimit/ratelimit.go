package ratelimit

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/grpcguard/grpcguard/interceptors/caller"
	"github.com/grpcguard/grpcguard/interceptors/internal/methods"
	"github.com/grpcguard/grpcguard/interceptors/method"
	"github.com/grpcguard/grpcguard/internal/refusal"
	"github.com/grpcguard/grpcguard/internal/wire"
	"github.com/grpcguard/grpcguard/limiter"
	"github.com/grpcguard/grpcguard/observe"
)

// storeRetry is the least time that a caller stays away when the store can't decide.
const storeRetry = time.Second

// Config configures [New]. The zero value limits nothing.
type Config struct {
	// PerCaller gives each caller one bucket for all its calls. Default: no such rule.
	PerCaller limiter.Limit
	// Overall is one bucket for all calls. Default: no such rule.
	Overall limiter.Limit
	// Rules are further limits, such as one on a method for each caller.
	Rules []limiter.Rule
	// TierOf names a caller's tier, for [limiter.Rule.Tiers]. It runs on each call that has
	// a caller's name, so it should be quick. Default: no caller has a tier.
	TierOf func(ctx context.Context, caller string) string
	// Store shares the buckets among replicas: see package redislimit. Default: each has its own.
	Store limiter.Store
	// Methods declares the costs that the protos do not. A call costs 1 by default.
	Methods method.Specs
	// MaxKeys caps the buckets of each rule. Past it, new callers share buckets.
	// Default: [limiter.DefaultMaxKeys].
	MaxKeys int
	// LimitInfrastructure applies the rules to the health and reflection services too.
	LimitInfrastructure bool
	// Observer is told how each call fares, unless it is exempt. Default: none.
	Observer observe.Observer
}

// Interceptor applies rate rules to a server's calls. Its unary and stream
// interceptors draw on the same buckets.
type Interceptor struct {
	callerOf            caller.Func
	tierOf              func(ctx context.Context, caller string) string
	methods             methods.Table
	rules               *limiter.Rules
	observer            observe.Observer
	limitInfrastructure bool

	// These spare calls the work that no rule has ever needed. They are set
	// before such a rule is in force, and never cleared.
	hasRules, needsCaller atomic.Bool
}

// New checks cfg and returns an interceptor whose own buckets are full.
func New(callerOf caller.Func, cfg Config) (*Interceptor, error) {
	if callerOf == nil {
		return nil, errors.New("ratelimit: the caller function is nil; package caller has some ready")
	}
	table, err := methods.Load(cfg.Methods)
	if err != nil {
		return nil, fmt.Errorf("ratelimit: Methods: %w", err)
	}
	i := &Interceptor{callerOf: callerOf, tierOf: cfg.TierOf, methods: table, observer: cfg.Observer, limitInfrastructure: cfg.LimitInfrastructure}
	if i.rules, err = limiter.NewRules(nil, limiter.RulesConfig{
		MaxKeys: cfg.MaxKeys, Store: cfg.Store,
		WouldLimit: func(ctx context.Context, call limiter.Call, rule string) {
			i.observe(ctx, observe.RateWouldLimit, call.Method, rule)
		},
	}); err != nil {
		return nil, fmt.Errorf("ratelimit: %w", err)
	}
	if err := i.ReplaceLimits(Limits{PerCaller: cfg.PerCaller, Overall: cfg.Overall, Rules: cfg.Rules}); err != nil {
		return nil, err
	}
	return i, nil
}

// UnaryServerInterceptor returns the interceptor for unary calls.
func (i *Interceptor) UnaryServerInterceptor() grpc.UnaryServerInterceptor {
	return func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		if err := i.admit(ctx, info.FullMethod); err != nil {
			return nil, err
		}
		return handler(ctx, req)
	}
}

// StreamServerInterceptor returns the interceptor for streams, which pay when they open.
func (i *Interceptor) StreamServerInterceptor() grpc.StreamServerInterceptor {
	return func(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		if err := i.admit(stream.Context(), info.FullMethod); err != nil {
			return err
		}
		return handler(srv, stream)
	}
}

func (i *Interceptor) admit(ctx context.Context, fullMethod string) error {
	if i.observer == nil && !i.hasRules.Load() || !i.limitInfrastructure && methods.Infrastructure(fullMethod) {
		return nil
	}
	// Methods that no proto describes share one name, so inventing names earns no tokens.
	m := i.methods.Get(fullMethod)
	call, named := limiter.Call{Method: m.Name}, i.needsCaller.Load()
	if named {
		i.identify(ctx, &call)
	}
	verdict, err := i.rules.Take(ctx, call, m.Cost)
	if !verdict.OK && !named && i.needsCaller.Load() {
		return i.admit(ctx, fullMethod) // The first rule on callers arrived meanwhile, and may have judged it as nobody's.
	}
	if verdict.FellBack {
		i.observe(ctx, observe.RateFellBack, m.Name, "")
	}

	switch {
	case verdict.OK:
		i.observe(ctx, observe.RateAdmitted, m.Name, "")
		return nil
	case err == nil:
		i.observe(ctx, observe.RateLimited, m.Name, verdict.Rule)
		return wire.Refuse(ctx, refusal.Hint(refusal.RateLimited, `over the rate limit "`+verdict.Rule+`"; retry after the delay given`, verdict.RetryAfter))
	case errors.Is(err, limiter.ErrNeverFits):
		i.observe(ctx, observe.RateLimited, m.Name, verdict.Rule)
		return wire.Refuse(ctx, refusal.Stop(refusal.RateLimited, fmt.Sprintf(
			"the call costs %d tokens, more than the rate limit %q ever holds; ask the operator to raise its burst", m.Cost, verdict.Rule)))

	case ctx.Err() != nil:
		return status.FromContextError(ctx.Err()).Err()
	}
	i.observe(ctx, observe.RateUnavailable, m.Name, verdict.Rule)
	// The store has logged the cause, which may name its address.
	return wire.Refuse(ctx, refusal.Hint(refusal.StoreUnavailable,
		"the server cannot check its rate limits just now, so this attempt did not run; retry after the delay given", refusal.Spread(storeRetry)))

}

func (i *Interceptor) identify(ctx context.Context, call *limiter.Call) {
	var err error
	if call.Caller, err = i.callerOf(ctx); err != nil || call.Caller == "" {
		call.Caller, call.Anonymous = network(ctx), true
	} else if i.tierOf != nil {
		call.Tier = i.tierOf(ctx, call.Caller)
	}
}

func (i *Interceptor) observe(ctx context.Context, kind observe.Kind, fullMethod, rule string) {
	if i.observer != nil {
		i.observer.Observe(ctx, observe.Event{Kind: kind, Method: fullMethod, Detail: rule})
	}
}
