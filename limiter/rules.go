package limiter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/grpcguard/grpcguard/internal/setting"
	"github.com/grpcguard/grpcguard/limiter/internal/backend"
)

// RulesConfig configures [NewRules].
type RulesConfig struct {
	// MaxKeys is [KeyedConfig.MaxKeys] for the buckets in memory of each rule and tier.
	MaxKeys int
	// Store shares the buckets with other processes. Default: they are in memory alone.
	Store Store
	// WouldLimit is told of each call that a report-only rule would have refused.
	// It runs inside Take, so it must not block. Default: nobody is told.
	WouldLimit func(ctx context.Context, call Call, rule string)
}

// Rules charges each call to all the rules that it falls under, or to none.
// Create one with [NewRules].
type Rules struct {
	cfg     RulesConfig
	current atomic.Pointer[RuleSet]

	mu    sync.Mutex // held by Replace
	pools map[poolName]*pool
}

// RuleSet is the rules that were in force at one moment, as [Rules.Current] returns them.
// It never changes, so a program can keep it beside its other settings and swap them all at once.
// It is safe for concurrent use.
//
// A set can still be used after [Rules.Replace]. It goes on choosing the rules for a call, and
// shares its buckets with the rules that kept them. Those in memory refill under their new limit.
type RuleSet struct {
	enforced   []openRule // narrowest first
	reportOnly []openRule
	wouldLimit func(ctx context.Context, call Call, rule string)
}

type openRule struct {
	name    string
	scope   Scope
	methods []string
	base    *pool
	tiers   map[string]*pool
}

// NewRules checks the rules and opens their buckets. No rules means no limit.
func NewRules(rules []Rule, cfg RulesConfig) (*Rules, error) {
	if err := setting.Default("MaxKeys", &cfg.MaxKeys, DefaultMaxKeys); err != nil {
		return nil, fmt.Errorf("limiter: %w", err)
	}
	if cfg.WouldLimit == nil {
		cfg.WouldLimit = func(context.Context, Call, string) {}
	}
	rs := &Rules{cfg: cfg}
	if err := rs.Replace(rules); err != nil {
		return nil, err
	}
	return rs, nil
}

// Current returns the rules that are in force now.
func (rs *Rules) Current() *RuleSet { return rs.current.Load() }

// Verdict is the answer of [Rules.Take].
type Verdict struct {
	Decision
	// Rule is the name of the rule that refused or failed, if one did.
	Rule string
}

// Take takes n tokens under each rule that applies to the call. On a refusal or
// an error it gives back what it took. The error is [ErrInvalidCost],
// [ErrNeverFits], or one from the [Store], such as [ErrStoreUnavailable].
func (rs *Rules) Take(ctx context.Context, call Call, n int) (Verdict, error) {
	return rs.Current().Take(ctx, call, n)
}

// Take is [Rules.Take] under the rules of this set.
func (s *RuleSet) Take(ctx context.Context, call Call, n int) (Verdict, error) {
	// Checked first, so that no rule invites back a call that another can never admit.
	for i := range s.enforced {
		if r := &s.enforced[i]; r.applies(call.Method) {
			if err := checkCost(n, r.pool(call.Tier).limit.Burst); err != nil {
				return Verdict{Rule: r.name}, err
			}
		}
	}
	d, rule, err := pay(ctx, s.enforced, &call, n)
	if d.OK && len(s.reportOnly) > 0 {
		d.FellBack = s.report(ctx, &call, n) || d.FellBack
	}
	return Verdict{d, rule}, err
}

// pay takes from the first rule that applies, and holds its receipt while the rest decide.
func pay(ctx context.Context, rules []openRule, call *Call, n int) (_ Decision, refusedBy string, _ error) {
	for i := range rules {
		r := &rules[i]
		if !r.applies(call.Method) {
			continue
		}
		p := r.pool(call.Tier)
		d, receipt, err := p.buckets.Take(ctx, p.key(call), n)
		if err != nil || !d.OK {
			return Decision{FellBack: d.FellBack, RetryAfter: d.RetryAfter}, r.name, err
		}
		if i == len(rules)-1 {
			return Decision(d), "", nil
		}
		rest, refusedBy, err := pay(ctx, rules[i+1:], call, n)
		if !rest.OK {
			p.buckets.Refund(ctx, p.key(call), n, receipt)
		}
		rest.FellBack = rest.FellBack || d.FellBack
		return rest, refusedBy, err
	}
	return Decision{OK: true}, "", nil
}

// report charges an admitted call to the report-only rules. One whose store fails has no opinion.
func (s *RuleSet) report(ctx context.Context, call *Call, n int) (fellBack bool) {
	for i := range s.reportOnly {
		r := &s.reportOnly[i]
		if !r.applies(call.Method) {
			continue
		}
		p := r.pool(call.Tier)
		d, err := backend.Decision{}, checkCost(n, p.limit.Burst)
		if err == nil {
			d, err = p.buckets.Try(ctx, p.key(call), n)
		}
		if err == nil && !d.OK || errors.Is(err, ErrNeverFits) {
			s.wouldLimit(ctx, *call, r.name)
		}
		fellBack = fellBack || d.FellBack
	}
	return fellBack
}

func (r *openRule) applies(method string) bool {
	return len(r.methods) == 0 || slices.Contains(r.methods, method)
}

func (r *openRule) pool(tier string) *pool {
	if tier != "" {
		if p := r.tiers[tier]; p != nil {
			return p
		}
	}
	return r.base
}

// key keeps what tells the call's bucket from the others.
func (p *pool) key(call *Call) backend.Key {
	key := backend.Key{Tier: p.tier}
	if p.scope == PerCaller || p.scope == PerCallerAndMethod {
		key.Caller, key.Anonymous = call.Caller, call.Anonymous
	}
	if p.scope == PerMethod || p.scope == PerCallerAndMethod {
		key.Method = call.Method
	}
	return key
}
