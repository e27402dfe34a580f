package redislimit_test

import (
	"context"
	"testing"

	"github.com/grpcguard/grpcguard/internal/testserver"
	"github.com/grpcguard/grpcguard/limiter"
	"github.com/grpcguard/grpcguard/limiter/redislimit"
)

func TestRulesRollOutAlikeEverywhere(t *testing.T) {
	t.Parallel()
	redis, down := testserver.For(t, testserver.StartRedis), testserver.For(t, testserver.StartRedis)
	stores := map[string]limiter.Store{"memory": nil, "redis": newStore(t, redis, strict()), "fallback": newStore(t, down, redislimit.Config{})}
	down.Crash()

	for where, store := range stores {
		t.Run(where, func(t *testing.T) {
			rule, reported := limiter.Rule{Name: "r", Scope: limiter.PerCaller, Limit: limiter.Limit{Rate: 0.001, Burst: 100}, ReportOnly: true}, 0
			rules := must(limiter.NewRules([]limiter.Rule{rule}, limiter.RulesConfig{
				Store: store, WouldLimit: func(context.Context, limiter.Call, string) { reported++ },
			}))
			take := func(caller, tier string, n int) bool {
				verdict := must(rules.Take(t.Context(), limiter.Call{Caller: caller, Tier: tier}, n))
				if verdict.FellBack != (where == "fallback") {
					t.Errorf("FellBack is %t", verdict.FellBack)
				}
				return verdict.OK
			}
			if !take("a", "", 2) || !take("b", "", 100) || !take("b", "", 1) || reported != 1 {
				t.Errorf("the report-only rule refused a call, or reported %d instead of 1", reported)
			}

			rule.Limit, rule.ReportOnly = limiter.Limit{Rate: daily, Burst: 10}, false
			rule.Tiers = map[string]limiter.Limit{"paid": {Rate: daily, Burst: 50}}
			must(0, rules.Replace([]limiter.Rule{rule}))
			if !take("a", "", 10) || take("a", "", 1) || take("b", "", 1) {
				t.Error("after the replacement, a must have 10 tokens and b none")
			}
			if !take("c", "paid", 50) || take("c", "paid", 1) {
				t.Error("the paid tier must have 50 tokens")
			}
		})
	}
}
