package limiter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/bits"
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

// Buckets holds the buckets of one rule, in memory or elsewhere.
type Buckets interface {
	// Take is [Bucket.Take] on the key's bucket. n is from 1 to the burst.
	Take(ctx context.Context, key Call, n int) (Decision, error)
	// Refund gives back what Take has just taken. It should go ahead even if ctx
	// has ended. If it fails, the tokens come back with the refill.
	Refund(ctx context.Context, key Call, n int)
}

// RulesConfig configures [NewRules].
type RulesConfig struct {
	// MaxKeys is [KeyedConfig.MaxKeys] for each rule that is kept in memory.
	MaxKeys int
	// Open returns the buckets for a rule. Default: a [Keyed] in memory.
	Open func(Rule) (Buckets, error)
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
	if cfg.Open == nil {
		cfg.Open = func(r Rule) (Buckets, error) {
			k, err := NewKeyed(r.Limit, KeyedConfig{MaxKeys: cfg.MaxKeys})
			return memory{k}, err
		}
	}
	open := make([]openRule, len(rules))
	for i, r := range rules {
		if err := r.validate(); err != nil {
			return nil, fmt.Errorf("limiter: Rules[%d] (%q): %w", i, r.Name, err)
		}
		if slices.ContainsFunc(rules[:i], func(other Rule) bool { return other.Name == r.Name }) {
			return nil, fmt.Errorf("limiter: two rules have the Name %q", r.Name)
		}
		r.Methods = slices.Clone(r.Methods)
		buckets, err := cfg.Open(r)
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

// Verdict is the answer of [Rules.Take].
type Verdict struct {
	Decision
	// Rule is the name of the rule that refused or failed, if one did.
	Rule string
}

// Take takes n tokens under each rule that applies to the call. On a refusal or
// an error it gives back what it took. The error is [ErrInvalidCost],
// [ErrNeverFits], or one from [Buckets].
func (rs *Rules) Take(ctx context.Context, call Call, n int) (Verdict, error) {
	// Checked first, so that no rule invites back a call that another can never admit.
	for i := range rs.rules {
		if r := &rs.rules[i]; r.applies(call) {
			if err := checkCost(n, r.Limit.Burst); err != nil {
				return Verdict{Rule: r.Name}, err
			}
		}
	}
	for i := range rs.rules {
		r := &rs.rules[i]
		if !r.applies(call) {
			continue
		}
		if d, err := r.buckets.Take(ctx, r.key(call), n); err != nil || !d.OK {
			refund(ctx, rs.rules[:i], call, n)
			return Verdict{Decision{RetryAfter: d.RetryAfter}, r.Name}, err
		}
	}
	return Verdict{Decision: Decision{OK: true}}, nil
}

func refund(ctx context.Context, paid []openRule, call Call, n int) {
	for i := range paid {
		if r := &paid[i]; r.applies(call) {
			r.buckets.Refund(ctx, r.key(call), n)
		}
	}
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

// memory is the default Buckets.
type memory struct{ keyed *Keyed }

func (m memory) Take(ctx context.Context, key Call, n int) (Decision, error) {
	return m.keyed.decide(ctx, m.identify(key), n)
}

func (m memory) Refund(_ context.Context, key Call, n int) { m.keyed.refund(m.identify(key), n) }

// identify combines the parts' hashes, since joining the parts would allocate.
// The rotation keeps the caller and the method from being interchangeable.
func (m memory) identify(key Call) id {
	k := m.keyed.identify(key.Caller)
	if key.Anonymous {
		k.lo = ^k.lo
	}
	if key.Method != "" {
		method := m.keyed.identify(key.Method)
		k = id{(k.hi + bits.RotateLeft64(method.hi, 32)) | 1, k.lo + bits.RotateLeft64(method.lo, 32)}
	}
	return k
}
