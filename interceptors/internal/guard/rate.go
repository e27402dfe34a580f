package guard

import (
	"context"
	"time"

	"github.com/grpcguard/grpcguard/internal/refusal"
	"github.com/grpcguard/grpcguard/limiter"
	"github.com/grpcguard/grpcguard/observe"
)

// storeRetry is the least time that a caller stays away when the limits' store can't decide.
const storeRetry = time.Second

// RateConfig holds the settings that package ratelimit documents.
type RateConfig struct {
	Limits
	TierOf              func(ctx context.Context, caller string) string
	Store               limiter.Store
	MaxKeys             int
	LimitInfrastructure bool
	Observer            observe.Observer
}

// rate is the guard that limits how often calls start. A nil rate limits nothing.
type rate struct {
	rules               *limiter.Rules // The buckets. Calls use the set of rules in their policy.
	tierOf              func(ctx context.Context, caller string) string
	limitInfrastructure bool
	observer            observe.Observer
}

func newRate(cfg RateConfig) (_ *rate, err error) {
	r := &rate{tierOf: cfg.TierOf, limitInfrastructure: cfg.LimitInfrastructure, observer: cfg.Observer}
	r.rules, err = limiter.NewRules(nil, limiter.RulesConfig{
		MaxKeys: cfg.MaxKeys, Store: cfg.Store,
		WouldLimit: func(ctx context.Context, call limiter.Call, rule string) {
			r.observe(ctx, observe.RateWouldLimit, call.Method, rule)
		},
	})
	return r, err
}

// exempts reports whether no rule can cover the method.
func (r *rate) exempts(fullMethod string) bool {
	return r == nil || exempt(fullMethod, r.limitInfrastructure)
}

// take charges a call to its rules. Its error is a refusal, or the caller's leaving.
func (r *rate) take(c *Call) error {
	if r.exempts(c.fullMethod) {
		return nil
	}
	// Methods that no proto describes share one name, so inventing names earns no tokens.
	ctx, name := c.ctx, c.method.Name
	call := limiter.Call{Method: name, Caller: c.caller, Tier: c.tier}
	if c.policy.namesCallers && c.caller == "" {
		call.Caller, call.Anonymous = c.transport.Address(ctx), true
	}
	verdict, err := c.policy.rules.Take(ctx, call, c.method.Cost)
	if verdict.FellBack {
		r.observe(ctx, observe.RateFellBack, name, "")
	}

	switch {
	case verdict.OK:
		r.observe(ctx, observe.RateAdmitted, name, "")
		return nil
	case err == nil:
		r.observe(ctx, observe.RateLimited, name, verdict.Rule)
		return refusal.Hint(refusal.RateLimited, `over the rate limit "`+verdict.Rule+`"; retry after the delay given`, verdict.RetryAfter)
	case ctx.Err() != nil:
		return ctx.Err()
	}
	r.observe(ctx, observe.RateUnavailable, name, verdict.Rule)
	// The store has logged the cause, which may name its address.
	return refusal.Hint(refusal.StoreUnavailable,
		"the server cannot check its rate limits just now, so this attempt did not run; retry after the delay given", refusal.Spread(storeRetry))
}

func (r *rate) observe(ctx context.Context, kind observe.Kind, method, rule string) {
	if r.observer != nil {
		r.observer.Observe(ctx, observe.Event{Kind: kind, Method: method, Detail: rule})
	}
}
