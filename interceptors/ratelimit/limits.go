package ratelimit

import (
	"errors"
	"fmt"

	"github.com/grpcguard/grpcguard/interceptors/internal/methods"
	"github.com/grpcguard/grpcguard/limiter"
)

// Limits are the fields of [Config] that can be replaced while serving. The zero value limits nothing.
type Limits struct {
	// PerCaller and Overall are short for rules of those names and scopes.
	PerCaller, Overall limiter.Limit
	Rules              []limiter.Rule
}

// ReplaceLimits puts limits in the place of all the current ones: a rule that is left out is
// removed. Buckets keep their tokens, as [limiter.Rules.Replace] describes. An error names
// the bad field, and leaves the old limits in force.
func (i *Interceptor) ReplaceLimits(limits Limits) error {
	rules, err := i.resolve(limits)
	if err != nil {
		return fmt.Errorf("ratelimit: %w", err)
	}
	for _, rule := range rules {
		i.hasRules.Store(true)
		if rule.Scope == limiter.PerCaller || rule.Scope == limiter.PerCallerAndMethod || len(rule.Tiers) > 0 {
			i.needsCaller.Store(true)
		}
	}
	if err := i.rules.Replace(rules); err != nil {
		return fmt.Errorf("ratelimit: %w", err)
	}
	return nil
}

// resolve returns Rules, with their methods' names as gRPC spells them, and
// then the rules that PerCaller and Overall stand for.
func (i *Interceptor) resolve(limits Limits) (rules []limiter.Rule, err error) {
	for n, rule := range limits.Rules {
		if len(rule.Tiers) > 0 && i.tierOf == nil {
			return nil, fmt.Errorf("Rules[%d].Tiers needs TierOf, which names a caller's tier", n)
		}
		if rule.Methods, err = i.spell(rule.Methods); err != nil {
			return nil, fmt.Errorf("Rules[%d].Methods: %w", n, err)
		}
		rules = append(rules, rule)
	}
	for _, rule := range []limiter.Rule{
		{Name: "PerCaller", Scope: limiter.PerCaller, Limit: limits.PerCaller},
		{Name: "Overall", Scope: limiter.Overall, Limit: limits.Overall},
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

func (i *Interceptor) spell(names []string) (spelt []string, _ error) {
	for _, name := range names {
		m, err := i.methods.Find(name)
		if err != nil {
			return nil, err
		}
		if methods.Infrastructure(m.Name) && !i.limitInfrastructure {
			return nil, errors.New(m.Name + " is exempt unless LimitInfrastructure is set")
		}
		spelt = append(spelt, m.Name)
	}
	return spelt, nil
}
