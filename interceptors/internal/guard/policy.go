package guard

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/grpcguard/grpcguard/interceptors/internal/methods"
	"github.com/grpcguard/grpcguard/limiter"
)

// policy is all that decides how a call is treated. It is checked once and never changed, so a
// call sees one policy from start to end. A new one takes its place in a single step.
type policy struct {
	methods methods.Table           // With their pools and priorities.
	weights map[*methods.Method]int // A method that is not here weighs 1.
	rules   *limiter.RuleSet
	// namesCallers is set if some rule looks at the caller or its tier.
	namesCallers bool
}

// Limits are the rate rules, as package ratelimit documents them.
type Limits struct {
	PerCaller, Overall limiter.Limit
	Rules              []limiter.Rule
}

// ReplaceLimits puts a policy with other rate rules in force. After an error the old one still is.
func (g *Guard) ReplaceLimits(limits Limits) error {
	g.replace.Lock()
	defer g.replace.Unlock()
	next := *g.policy.Load()
	if err := g.rate.setLimits(&next, limits); err != nil {
		return err
	}
	g.policy.Store(&next)
	return nil
}

// setLimits checks limits, and makes them the rules of a policy that is not yet in force.
func (r *rate) setLimits(p *policy, limits Limits) (err error) {
	rules := slices.Clone(limits.Rules)
	for i := range rules {
		if len(rules[i].Tiers) > 0 && r.tierOf == nil {
			return fmt.Errorf("Rules[%d].Tiers needs TierOf, which names a caller's tier", i)
		}
		if rules[i].Methods, err = r.fullNames(p.methods, rules[i].Methods); err != nil {
			return fmt.Errorf("Rules[%d].Methods: %w", i, err)
		}
	}
	for _, short := range []limiter.Rule{
		{Name: "PerCaller", Scope: limiter.PerCaller, Limit: limits.PerCaller},
		{Name: "Overall", Scope: limiter.Overall, Limit: limits.Overall},
	} {
		if short.Limit == (limiter.Limit{}) {
			continue
		}
		if err := short.Limit.Validate(); err != nil {
			return fmt.Errorf("%s: %w", short.Name, err)
		}
		rules = append(rules, short)
	}
	byCost := r.costliestFirst(p.methods)
	for _, rule := range rules {
		if err := checkBursts(rule, byCost); err != nil {
			return err
		}
	}

	if err := r.rules.Replace(rules); err != nil {
		return err
	}
	p.rules = r.rules.Current()
	p.namesCallers = slices.ContainsFunc(rules, func(rule limiter.Rule) bool {
		return rule.Scope == limiter.PerCaller || rule.Scope == limiter.PerCallerAndMethod || len(rule.Tiers) > 0
	})
	return nil
}

// fullNames returns the names of methods as gRPC spells them.
func (r *rate) fullNames(table methods.Table, names []string) (full []string, _ error) {
	for _, name := range names {
		m, err := table.Find(name)
		if err != nil {
			return nil, err
		}
		if r.exempts(m.Name) {
			return nil, errors.New(m.Name + " is exempt unless LimitInfrastructure is set")
		}
		full = append(full, m.Name)
	}
	return full, nil
}

// costliestFirst returns the methods that rules can cover and that cost more than one token.
func (r *rate) costliestFirst(table methods.Table) []*methods.Method {
	costly := slices.DeleteFunc(slices.Collect(maps.Values(table)), func(m *methods.Method) bool {
		return m.Cost == 1 || r.exempts(m.Name)
	})
	slices.SortFunc(costly, func(a, b *methods.Method) int {
		return cmp.Or(cmp.Compare(b.Cost, a.Cost), cmp.Compare(a.Name, b.Name))
	})
	return costly
}

// checkBursts refuses a rule that would never admit a call of some method that it covers.
func checkBursts(rule limiter.Rule, byCost []*methods.Method) error {
	i := slices.IndexFunc(byCost, func(m *methods.Method) bool { return len(rule.Methods) == 0 || slices.Contains(rule.Methods, m.Name) })
	if i < 0 {
		return nil
	}
	check := func(field string, limit limiter.Limit) error {
		if m := byCost[i]; limit.Validate() == nil && limit.Burst < m.Cost { // Package limiter reports a limit that is not valid.
			return fmt.Errorf("rule %q: %s.Burst is %d, but %s costs %d, so no call of it could pass; raise the burst, or confine the rule with Methods",
				rule.Name, field, limit.Burst, m.Name, m.Cost)
		}
		return nil
	}
	err := check("Limit", rule.Limit)
	for _, tier := range slices.Sorted(maps.Keys(rule.Tiers)) {
		err = cmp.Or(err, check(fmt.Sprintf("Tiers[%q]", tier), rule.Tiers[tier]))
	}
	return err
}
