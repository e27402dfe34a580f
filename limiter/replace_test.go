package limiter

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func each(rate float64, burst int) []Rule {
	return []Rule{{Name: "r", Scope: PerCaller, Limit: Limit{rate, burst}}}
}

func replace(t *testing.T, rs *Rules, rules []Rule) {
	t.Helper()
	if err := rs.Replace(rules); err != nil {
		t.Fatal(err)
	}
}

func wantTokens(t *testing.T, rs *Rules, call Call, want int) {
	t.Helper()
	if got := drainCall(t.Context(), rs, call); got != want {
		t.Errorf("%+v had %d tokens, want %d", call, got, want)
	}
}

func TestReplacementCarriesTokensOver(t *testing.T) {
	for name, tc := range map[string]struct {
		spent       int
		to          []Rule
		now, second int
	}{
		"lower burst":    {2, each(1, 10), 10, 1},
		"drained":        {100, each(1, 10), 0, 1},
		"higher burst":   {95, each(7, 1000), 5, 7},
		"full is full":   {0, each(7, 1000), 1000, 7},
		"slowest rate":   {40, each(minRate, 100), 60, 0},
		"same limit":     {95, each(50, 100), 5, 50},
		"another name":   {100, []Rule{{Name: "s", Scope: PerCaller, Limit: Limit{1, 10}}}, 10, 1},
		"another scope":  {100, []Rule{{Name: "r", Scope: Overall, Limit: Limit{1, 10}}}, 10, 1},
		"other methods":  {100, []Rule{{Name: "r", Scope: PerCaller, Limit: Limit{1, 10}, Methods: []string{"m"}}}, 0, 1},
		"a tier is born": {100, []Rule{{Name: "r", Scope: PerCaller, Limit: Limit{1, 10}, Tiers: map[string]Limit{"t": {9, 9}}}}, 0, 1},
	} {
		for _, overflowing := range []bool{false, true} {
			t.Run(name, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					rs, call := must(NewRules(each(50, 100), RulesConfig{MaxKeys: 1})), Call{Caller: "a", Method: "m"}
					time.Sleep(time.Hour)
					if overflowing {
						must(rs.Take(t.Context(), Call{Caller: "first"}, 100))
					}
					for range tc.spent {
						must(rs.Take(t.Context(), call, 1))
					}
					replace(t, rs, tc.to)
					wantTokens(t, rs, call, tc.now)
					time.Sleep(time.Second)
					wantTokens(t, rs, call, tc.second)
				})
			})
		}
	}
}

func TestTakesThatRaceReplacementsAreExact(t *testing.T) {
	for _, maxKeys := range []int{1, 100} {
		synctest.Test(t, func(t *testing.T) {
			const burst, callers = 20_000, 2
			rules := func(i int) []Rule {
				return append(each([]float64{1, 1000, 8}[i%3], burst), Rule{Name: "wide", Scope: Overall, Limit: Limit{1, 1e6 + i%2}})
			}
			rs := must(NewRules(rules(0), RulesConfig{MaxKeys: maxKeys}))
			var admitted atomic.Int64
			var takers sync.WaitGroup
			for i := range 2 * callers {
				takers.Go(func() { admitted.Add(int64(drainCall(t.Context(), rs, Call{Caller: strconv.Itoa(i % callers)}))) })
			}
			for i := 0; admitted.Load() == 0; i++ {
				replace(t, rs, rules(i))
			}
			takers.Wait()
			if got := admitted.Load(); got != callers*burst {
				t.Errorf("admitted %d, want %d", got, callers*burst)
			}
		})
	}
}

func TestRefundAcrossAReplacement(t *testing.T) {
	for _, tc := range []struct {
		to          Limit
		spend, want int
	}{
		{Limit{2 * minRate, 100}, 0, 100},
		{Limit{minRate, 10}, 10, 0}, // Without the take, the bucket would have been cut to 10 too.
	} {
		synctest.Test(t, func(t *testing.T) {
			rs := must(NewRules(each(minRate, 100), RulesConfig{}))
			buckets := rs.current.Load().enforced[0].base.buckets
			_, receipt, _ := buckets.Take(t.Context(), Call{}, 30)
			replace(t, rs, each(tc.to.Rate, tc.to.Burst))
			for range tc.spend {
				must(rs.Take(t.Context(), Call{}, 1))
			}
			buckets.Refund(t.Context(), Call{}, 30, receipt)
			wantTokens(t, rs, Call{}, tc.want)
		})
	}
}

func TestBadReplacementChangesNothing(t *testing.T) {
	for want, bad := range map[string]Rule{
		`Rules[1] ("s"): Limit.Rate`: {Name: "s", Scope: Overall},
		`Tiers["paid"]: Limit.Burst`: {Name: "s", Scope: Overall, Limit: Limit{1, 1}, Tiers: map[string]Limit{"paid": {Rate: 1}}},
		"Tiers is empty":             {Name: "s", Scope: Overall, Limit: Limit{1, 1}, Tiers: map[string]Limit{"": {1, 1}}},
	} {
		rs := must(NewRules(each(minRate, 5), RulesConfig{}))
		must(rs.Take(t.Context(), Call{}, 1))
		if err := rs.Replace(append(each(minRate, 1), bad)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
		wantTokens(t, rs, Call{}, 4)
	}
}

// failing is a Store that is down.
type failing struct{ Buckets }

func (f failing) Open(Rule, Buckets) (Buckets, error) { return f, nil }

func (failing) Try(context.Context, Call, int) (Decision, error) { return Decision{}, ErrUnavailable }

func TestReportOnlyRulesRefuseNothing(t *testing.T) {
	trial := func(name string, burst int) Rule {
		return Rule{Name: name, Scope: PerCaller, Limit: Limit{minRate, burst}, ReportOnly: true}
	}
	for _, tc := range []struct {
		store Store
		want  string
	}{{nil, "tiny tiny small tiny "}, {failing{}, "tiny tiny tiny "}} {
		var got string
		rs := must(NewRules([]Rule{trial("small", 4), trial("tiny", 1)}, RulesConfig{
			Store: tc.store, WouldLimit: func(_ context.Context, _ Call, rule string) { got += rule + " " },
		}))
		for range 3 {
			if v, err := rs.Take(t.Context(), Call{}, 2); !v.OK || err != nil {
				t.Errorf("got %+v, %v", v, err)
			}
		}
		if got != tc.want {
			t.Errorf("reported %q, want %q", got, tc.want)
		}
	}
}

func TestCostIsCheckedAgainstTheTiersBurst(t *testing.T) {
	rules := each(minRate, 1)
	rules[0].Tiers = map[string]Limit{"paid": {minRate, 5}}
	rs := must(NewRules(rules, RulesConfig{}))
	if _, err := rs.Take(t.Context(), Call{}, 5); !errors.Is(err, ErrNeverFits) || !must(rs.Take(t.Context(), Call{Tier: "paid"}, 5)).OK {
		t.Errorf("got %v, or the paid tier was refused", err)
	}
}
