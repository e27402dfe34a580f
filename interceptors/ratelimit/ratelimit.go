package ratelimit

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/grpcguard/grpcguard/interceptors/caller"
	"github.com/grpcguard/grpcguard/interceptors/method"
	"github.com/grpcguard/grpcguard/internal/methods"
	"github.com/grpcguard/grpcguard/internal/wire"
	"github.com/grpcguard/grpcguard/limiter"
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
	// Store shares the buckets among replicas: see package redislimit. Default: each has its own.
	Store limiter.Store
	// Methods declares the costs that the protos do not. A call costs 1 by default.
	Methods method.Specs
	// MaxKeys caps the buckets of each rule. Past it, new callers share buckets.
	// Default: [limiter.DefaultMaxKeys].
	MaxKeys int
	// LimitInfrastructure applies the rules to the health and reflection services too.
	LimitInfrastructure bool
}

// Interceptor applies rate rules to a server's calls. Its unary and stream
// interceptors draw on the same buckets.
type Interceptor struct {
	callerOf            caller.Func // nil if no rule looks at the caller
	methods             methods.Table
	rules               *limiter.Rules
	messages            map[string]string // by rule, so that a refusal formats nothing
	limitInfrastructure bool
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
	rules, err := cfg.allRules(table)
	if err != nil {
		return nil, fmt.Errorf("ratelimit: %w", err)
	}
	i := &Interceptor{methods: table, messages: map[string]string{}, limitInfrastructure: cfg.LimitInfrastructure}
	if i.rules, err = limiter.NewRules(rules, limiter.RulesConfig{MaxKeys: cfg.MaxKeys, Store: cfg.Store}); err != nil {
		return nil, fmt.Errorf("ratelimit: %w", err)
	}
	for _, rule := range rules {
		i.messages[rule.Name] = fmt.Sprintf("over the rate limit %q; retry after the delay given", rule.Name)
		if rule.Scope == limiter.PerCaller || rule.Scope == limiter.PerCallerAndMethod {
			i.callerOf = callerOf
		}
	}
	return i, nil
}

// allRules returns Rules, with their methods' names as gRPC spells them, and
// then the rules that PerCaller and Overall stand for.
func (cfg Config) allRules(table methods.Table) ([]limiter.Rule, error) {
	var rules []limiter.Rule
	for i, rule := range cfg.Rules {
		names := rule.Methods
		rule.Methods = nil
		for _, name := range names {
			m, err := table.Find(name)
			if err != nil {
				return nil, fmt.Errorf("Rules[%d].Methods: %w", i, err)
			}
			if methods.Infrastructure(m.Name) && !cfg.LimitInfrastructure {
				return nil, fmt.Errorf("Rules[%d].Methods: %s is exempt unless LimitInfrastructure is set", i, m.Name)
			}
			rule.Methods = append(rule.Methods, m.Name)
		}
		rules = append(rules, rule)
	}
	for _, rule := range []limiter.Rule{
		{Name: "PerCaller", Scope: limiter.PerCaller, Limit: cfg.PerCaller},
		{Name: "Overall", Scope: limiter.Overall, Limit: cfg.Overall},
	} {
		if rule.Limit == (limiter.Limit{}) {
			continue
		}
		if err := rule.Limit.Validate(); err != nil {
			return nil, fmt.Errorf("%s: %w", rule.Name, err)
		}
		rules = append(rules, rule)
	}
	return rules, nil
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
	if len(i.messages) == 0 || !i.limitInfrastructure && methods.Infrastructure(fullMethod) {
		return nil
	}
	// Methods that no proto describes share one name, so inventing names earns no tokens.
	m := i.methods.Get(fullMethod)
	call := limiter.Call{Method: m.Name}
	if i.callerOf != nil {
		var err error
		if call.Caller, err = i.callerOf(ctx); err != nil || call.Caller == "" {
			call.Caller, call.Anonymous = network(ctx), true
		}
	}

	verdict, err := i.rules.Take(ctx, call, m.Cost)
	switch {
	case verdict.OK:
		return nil
	case err == nil:
		return wire.Hint(ctx, wire.RateLimited, i.messages[verdict.Rule], verdict.RetryAfter)
	case errors.Is(err, limiter.ErrNeverFits):
		return wire.Stop(ctx, wire.RateLimited, fmt.Sprintf(
			"the call costs %d tokens, more than the rate limit %q ever holds; ask the operator to raise its burst", m.Cost, verdict.Rule))
	case ctx.Err() != nil:
		return status.FromContextError(ctx.Err()).Err()
	}
	// The store has logged the cause, which may name its address.
	return wire.Hint(ctx, wire.StoreUnavailable,
		"the server cannot check its rate limits just now, so this attempt did not run; retry after the delay given", wire.Spread(storeRetry))
}
