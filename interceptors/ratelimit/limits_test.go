package ratelimit_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"

	"github.com/grpcguard/grpcguard/interceptors/ratelimit"
	"github.com/grpcguard/grpcguard/internal/testkit/grpctest"
	"github.com/grpcguard/grpcguard/internal/testkit/observetest"
	"github.com/grpcguard/grpcguard/limiter"
	"github.com/grpcguard/grpcguard/observe"
)

func TestALimitIsRolledOutWhileServing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		seen := new(observetest.Recorder)
		i := newInterceptor(t, ratelimit.Config{Observer: seen, TierOf: func(_ context.Context, caller string) string { return caller + " tier" }})
		conn := grpctest.Start(t, grpctest.Service{}, grpc.UnaryInterceptor(i.UnaryServerInterceptor())).Conn()
		rule := limiter.Rule{Name: "r", Scope: limiter.PerCaller, Limit: perSecond(3), Tiers: map[string]limiter.Limit{"gold tier": perSecond(9)}}
		rollOut := func(reportOnly bool) {
			rule.ReportOnly = reportOnly
			if err := i.ReplaceLimits(ratelimit.Limits{Rules: []limiter.Rule{rule}}); err != nil {
				t.Fatal(err)
			}
		}

		counts := []int{admitted(t, conn, "a", read)}
		rollOut(true)
		counts = append(counts, admitted(t, conn, "a", read))
		rollOut(false)
		misspelt := limiter.Rule{Name: "m", Scope: limiter.Overall, Limit: perSecond(1), Methods: []string{"/no.Such/Method"}}
		for field, bad := range map[string]ratelimit.Limits{"PerCaller": {PerCaller: limiter.Limit{Rate: 5}}, "Rules[0].Methods": {Rules: []limiter.Rule{misspelt}}} {
			if err := i.ReplaceLimits(bad); err == nil || !strings.Contains(err.Error(), field) {
				t.Errorf("got %v, want an error that names %s", err, field)
			}
		}
		counts = append(counts, admitted(t, conn, "a", read), admitted(t, conn, "b", read), admitted(t, conn, "gold", read))
		if want := []int{100, 100, 0, 3, 9}; !slices.Equal(counts, want) {
			t.Errorf("admitted %v, want %v", counts, want)
		}

		for want, n := range map[observe.Event]int{
			{Kind: observe.RateAdmitted, Method: read}:                212,
			{Kind: observe.RateWouldLimit, Method: read, Detail: "r"}: 97,
			{Kind: observe.RateLimited, Method: read, Detail: "r"}:    3,
		} {
			if got := seen.Events(want.Kind); !slices.Equal(got, slices.Repeat([]observe.Event{want}, n)) {
				t.Errorf("got %d events like %+v, want %d of %+v", len(got), got[:min(len(got), 1)], n, want)
			}
		}
	})
}

func TestACallerWithinItsLimitIsNeverRefusedBesideAFlood(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn := serve(t, ratelimit.Config{PerCaller: limiter.Limit{Rate: 10, Burst: 2}, Overall: limiter.Limit{Rate: 20, Burst: 4}})
		flooded := 0
		for millis := range 2000 { // A thousand calls a second.
			if _, err := call(t, conn, "flood", read); err == nil {
				flooded++
			}
			if millis%100 == 0 {
				if _, err := call(t, conn, "quiet", read); err != nil {
					t.Fatal(err)
				}
			}
			time.Sleep(time.Millisecond)
		}
		if flooded != 21 {
			t.Errorf("the flood got %d calls in just under 2 s, want 21", flooded)
		}
	})
}
