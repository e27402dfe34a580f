package retry_test

import (
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"github.com/grpcguard/grpcguard/backoff"
	"github.com/grpcguard/grpcguard/interceptors/retry"
	"github.com/grpcguard/grpcguard/internal/refusal"
	"github.com/grpcguard/grpcguard/internal/testkit/grpctest/testpb"
	"github.com/grpcguard/grpcguard/internal/testkit/observetest"
	"github.com/grpcguard/grpcguard/internal/wire"
	"github.com/grpcguard/grpcguard/observe"
)

func TestObserverSeesCallsRetriesHedgesAndTheBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var seen observetest.Recorder
		down := fail(codes.Unavailable)
		client := play(t, hint(refusal.RateLimited, time.Second), after(15*ms, down), down).client(t, retry.Config{
			Observer: &seen, HedgeDelay: 10 * ms, Budget: budgetOf(t, 1), Policy: backoff.Policy{Jitter: backoff.NoJitter},
		})
		if _, err := client.Read(t.Context(), &message{}); failure(t, err).Attempts != 3 {
			t.Errorf("got %v, want 3 attempts", err)
		}
		const name = testpb.Test_Read_FullMethodName
		for _, want := range []observe.Event{
			{Kind: observe.Called, Method: name},
			{Kind: observe.Retried, Method: name, Detail: "RATE_LIMITED", Duration: time.Second},
			{Kind: observe.Hedged, Method: name},
			{Kind: observe.BudgetSpent, Method: name},
		} {
			if got := seen.Events(want.Kind); !slices.Equal(got, []observe.Event{want}) {
				t.Errorf("got %v, want %v", got, want)
			}
		}
		spent, _ := seen.Level(observe.RetryBudget)
		time.Sleep(time.Minute)
		if rested, _ := seen.Level(observe.RetryBudget); spent > 0.1 || rested != 1 {
			t.Errorf("the budget read %v and then %v, want it empty and then 1", spent, rested)
		}
	})
}

func TestBudgetIsWatchedForAsLongAsTheOptionsLive(t *testing.T) {
	var seen observetest.Recorder
	watchedAfter := func(collections int) (watched bool) {
		for range collections {
			runtime.GC()
			time.Sleep(ms)
			if _, watched = seen.Level(observe.RetryBudget); !watched {
				break
			}
		}
		return watched
	}
	opts := newInterceptor(t, retry.Config{Observer: &seen}).DialOptions()
	if !watchedAfter(5) {
		t.Error("the watch stopped while the options were in use")
	}
	runtime.KeepAlive(opts)
	if watchedAfter(2000) {
		t.Error("the watch outlived the options")
	}
}

func TestErrorHoldsTheHint(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, err := play(t, hint(refusal.RateLimited, time.Hour)).client(t, retry.Config{}).Read(t.Context(), &message{})
		if got := failure(t, err).RetryAfter; got != time.Hour {
			t.Errorf("got %v, want an hour", got)
		}
	})
}

func TestReplayed(t *testing.T) {
	if !retry.Replayed(metadata.Pairs(wire.ReplayedHeader, "true")) || retry.Replayed(metadata.Pairs(wire.ReplayedHeader, "false")) || retry.Replayed(nil) {
		t.Error("only the value true marks a replay")
	}
}
