package limiter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
)

// Scope says which calls share a bucket of a [Rule].
type Scope int

// The scopes, from the narrowest to the widest.
const (
	PerCallerAndMethod Scope = iota + 1
	PerCaller
	PerMethod
	Overall
)

// Rule is one limit on calls.
type Rule struct {
	// Name tells the rule from the others, and is shown to refused callers. Required.
	Name string
	// Scope says which calls share a bucket. Required.
	Scope Scope
	// Limit is the size and rate of each bucket. Required.
	Limit Limit
	// Methods confines the rule to calls of these methods. Default: all.
	Methods []string
}

func (r Rule) validate() error {
	if r.Name == "" {
		return errors.New("the Name is empty")
	}
	if r.Scope < PerCallerAndMethod || r.Scope > Overall {
		return errors.New("the Scope must be PerCallerAndMethod, PerCaller, PerMethod or Overall")
	}
	return r.Limit.Validate()
}

// Call says who calls what. As the key of a bucket, it has only the fields that
// the rule's scope looks at.
type Call struct {
	Caller string
	// Anonymous marks Caller as a stand-in for a name, such as an address. It
	// shares no bucket with a caller who really has that name.
	Anonymous bool
	Method    string
}

// RulesConfig configures [NewRules].
type RulesConfig struct {
	// MaxKeys is [KeyedConfig.MaxKeys] for each rule's buckets in memory.
	MaxKeys int
	// Store shares the buckets with other processes. Default: they are in memory alone.
	Store Store
}

// Rules charges each call to all the rules that it falls under, or to none.
// Create one with [NewRules].
type Rules struct {
	rules []openRule // narrowest first
}

type openRule struct {
	Rule
	buckets Buckets
}

// NewRules checks the rules and opens their buckets. No rules means no limit.
func NewRules(rules []Rule, cfg RulesConfig) (*Rules, error) {
	open := make([]openRule, len(rules))
	for i, r := range rules {
		if err := r.validate(); err != nil {
			return nil, fmt.Errorf("limiter: Rules[%d] (%q): %w", i, r.Name, err)
		}
		if slices.ContainsFunc(rules[:i], func(other Rule) bool { return other.Name == r.Name }) {
			return nil, fmt.Errorf("limiter: two rules have the Name %q", r.Name)
		}
		r.Methods = slices.Clone(r.Methods)
		buckets, err := cfg.open(r)
		if err != nil {
			return nil, fmt.Errorf("rule %q: %w", r.Name, err)
		}
		open[i] = openRule{r, buckets}
	}
	// A caller over its own limit then never touches, even for a moment, the
	// tokens that it shares with others.
	slices.SortStableFunc(open, func(a, b openRule) int {
		return cmp.Or(cmp.Compare(a.Scope, b.Scope), cmp.Compare(min(len(b.Methods), 1), min(len(a.Methods), 1)))
	})
	return &Rules{open}, nil
}

func (cfg RulesConfig) open(r Rule) (Buckets, error) {
	k, err := NewKeyed(r.Limit, KeyedConfig{MaxKeys: cfg.MaxKeys})
	if err != nil {
		return nil, err
	}
	if cfg.Store == nil {
		return memory{k}, nil
	}
	return cfg.Store.Open(r, memory{k})
}

// Verdict is the answer of [Rules.Take].
type Verdict struct {
	Decision
	// Rule is the name of the rule that refused or failed, if one did.
	Rule string
}

// Take takes n tokens under each rule that applies to the call. On a refusal or
// an error it gives back what it took. The error is [ErrInvalidCost],
// [ErrNeverFits], or one from the [Store], such as [ErrUnavailable].
func (rs *Rules) Take(ctx context.Context, call Call, n int) (Verdict, error) {
	// Checked first, so that no rule invites back a call that another can never admit.
	for i := range rs.rules {
		if r := &rs.rules[i]; r.applies(call) {
			if err := checkCost(n, r.Limit.Burst); err != nil {
				return Verdict{Rule: r.Name}, err
			}
		}
	}
	return pay(ctx, rs.rules, call, n)
}

// pay takes from the first rule that applies, and holds its receipt while the rest decide.
func pay(ctx context.Context, rules []openRule, call Call, n int) (Verdict, error) {
	for i := range rules {
		r := &rules[i]
		if !r.applies(call) {
			continue
		}
		key := r.key(call)
		d, receipt, err := r.buckets.Take(ctx, key, n)
		if err != nil || !d.OK {
			return Verdict{Decision{RetryAfter: d.RetryAfter}, r.Name}, err
		}
		rest, err := pay(ctx, rules[i+1:], call, n)
		if !rest.OK {
			r.buckets.Refund(ctx, key, n, receipt)
		}
		return rest, err
	}
	return Verdict{Decision: Decision{OK: true}}, nil
}

func (r *openRule) applies(call Call) bool {
	return len(r.Methods) == 0 || slices.Contains(r.Methods, call.Method)
}

func (r *openRule) key(call Call) Call {
	if r.Scope == PerMethod || r.Scope == Overall {
		call.Caller, call.Anonymous = "", false
	}
	if r.Scope == PerCaller || r.Scope == Overall {
		call.Method = ""
	}
	return call
}
