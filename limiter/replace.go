package limiter

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/grpcguard/grpcguard/limiter/internal/backend"
)

// A pool is the buckets of one tier of a rule, under one limit.
type pool struct {
	poolName
	limit   Limit
	local   memory          // the buckets in memory; the next pool of the same name inherits them
	buckets backend.Buckets // what takes use: the Store's buckets if there is a Store, or else local
}

// A poolName says which pools are the same across a Replace, and so keep their tokens.
type poolName struct {
	rule  string
	scope Scope
	tier  string
}

// Replace puts rules in the place of all the current ones, while takes go on. An error
// names the bad field, and leaves the old rules and their buckets as they were.
//
// A rule with the Name and Scope of a current one keeps its buckets, tier by tier. Each keeps
// its tokens, up to the new burst, and refills at the new rate. Raising the burst adds no
// token, except that a full bucket stays full. Any other rule or tier starts with full buckets.
func (rs *Rules) Replace(rules []Rule) error {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	set, pools := &RuleSet{wouldLimit: rs.cfg.WouldLimit}, map[poolName]*pool{}
	for i, r := range rules {
		if slices.ContainsFunc(rules[:i], func(other Rule) bool { return other.Name == r.Name }) {
			return fmt.Errorf("limiter: two rules have the Name %q", r.Name)
		}
		open, err := rs.openRule(r, pools)
		switch {
		case err != nil:
			return fmt.Errorf("limiter: Rules[%d] (%q): %w", i, r.Name, err)
		case r.ReportOnly:
			set.reportOnly = append(set.reportOnly, open)
		default:
			set.enforced = append(set.enforced, open)
		}
	}
	// Put the narrowest rules first. A caller who is over its own limit is then refused before it
	// takes, even for a moment, the tokens that it shares with others.
	slices.SortStableFunc(set.enforced, func(a, b openRule) int {
		return cmp.Or(cmp.Compare(a.scope, b.scope), cmp.Compare(a.breadth(), b.breadth()))
	})

	// Every check has passed and nothing below can fail, so it is now safe to change live buckets.
	for name, p := range pools {
		if old := rs.pools[name]; old != nil && old.limit != p.limit {
			p.local.setLimit(p.limit)
		}
	}
	rs.pools = pools
	rs.current.Store(set)
	return nil
}

// breadth orders the rules of one scope: those confined to some methods come before those for all.
func (r *openRule) breadth() int {
	if len(r.methods) > 0 {
		return 0
	}
	return 1
}

// openRule checks a rule, opens a pool for its own limit and for each tier, and adds them to pools.
func (rs *Rules) openRule(r Rule, pools map[poolName]*pool) (open openRule, err error) {
	if err := r.validate(); err != nil {
		return open, err
	}
	open = openRule{name: r.Name, scope: r.Scope, methods: slices.Clone(r.Methods), tiers: map[string]*pool{}}
	if open.base, err = rs.openPool(r, ""); err != nil {
		return open, err
	}
	pools[open.base.poolName] = open.base
	for tier, limit := range r.Tiers {
		r.Limit = limit
		p, err := rs.openPool(r, tier)
		if err != nil {
			return open, fmt.Errorf("in Tiers[%q]: %w", tier, err)
		}
		open.tiers[tier], pools[p.poolName] = p, p
	}
	return open, nil
}

// openPool returns the pool of one tier, whose limit is r.Limit. It reuses the current pool of that
// name, or only its buckets if the limit differs. It changes no bucket: Replace does that last.
func (rs *Rules) openPool(r Rule, tier string) (_ *pool, err error) {
	p := &pool{poolName: poolName{r.Name, r.Scope, tier}, limit: r.Limit}
	switch old := rs.pools[p.poolName]; {
	case old == nil:
		if p.local.keyed, err = NewKeyed(r.Limit, KeyedConfig{MaxKeys: rs.cfg.MaxKeys}); err != nil {
			return nil, err
		}
	case old.limit == r.Limit:
		return old, nil
	default:
		p.local = old.local
	}
	p.buckets = p.local
	if rs.cfg.Store != nil {
		p.buckets, err = rs.cfg.Store.Open(backend.Rule{Name: r.Name, Scope: int(r.Scope), Rate: r.Limit.Rate, Burst: r.Limit.Burst}, p.local)
	}
	return p, err
}
