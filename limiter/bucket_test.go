package limiter

import (
	"context"
	"errors"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

const year = 365 * 24 * time.Hour

func drainAt(b *Bucket, at time.Duration) int {
	return drain(func() bool { return must(b.AllowAt(at, 1)) })
}

func TestBadLimitNamesItsField(t *testing.T) {
	for field, limits := range map[string][]Limit{
		"Rate":  {{0, 1}, {-1, 1}, {math.NaN(), 1}, {math.Inf(1), 1}, {2e9, 1}, {1e-9, 1}, {}},
		"Burst": {{10, 0}, {10, -1}, {10, math.MaxInt}, {minRate, 200_000}},
	} {
		for _, limit := range limits {
			_, bucketErr := NewBucket(limit)
			_, keyedErr := NewKeyed(limit, KeyedConfig{})
			_, rulesErr := NewRules([]Rule{{Name: "r", Scope: Overall, Limit: limit}}, RulesConfig{})
			for _, err := range []error{bucketErr, keyedErr, rulesErr} {
				if err == nil || !strings.Contains(err.Error(), field) {
					t.Errorf("%+v: got %v, want an error about %s", limit, err, field)
				}
			}
		}
	}
}

func TestBucketRefills(t *testing.T) {
	type step struct {
		at   time.Duration
		want int
	}
	for name, tc := range map[string]struct {
		limit Limit
		steps []step
	}{
		"burst, then one a second": {Limit{1, 5}, []step{{0, 5}, {time.Second - 1, 0}, {time.Second, 1}, {time.Hour, 5}}},
		"fastest, long idle":       {Limit{1e9, 10}, []step{{0, 10}, {20 * year, 10}, {20*year + 3, 3}}},
		"finest tick, long idle":   {Limit{999_999_999, 10}, []step{{0, 10}, {20 * year, 10}, {30 * year, 10}}},
		"slowest":                  {Limit{1.0 / 86400, 20_000}, []step{{0, 20_000}, {24*time.Hour - 1, 0}, {24 * time.Hour, 1}}},
		"one each 15 s":            {Limit{1.0 / 15, 3}, []step{{0, 3}, {15*time.Second - 1, 0}, {15 * time.Second, 1}}},
		"thirds":                   {Limit{3, 5}, []step{{0, 5}, {time.Second - 1, 2}, {time.Second, 1}}},
		"seventeenths":             {Limit{17, 50}, []step{{0, 50}, {time.Second - 1, 16}, {time.Second, 1}}},
		"ends of time":             {Limit{7e8, 2}, []step{{math.MinInt64, 2}, {0, 0}, {math.MaxInt64, 2}, {math.MaxInt64, 0}}},
	} {
		b := must(NewBucket(tc.limit))
		for _, s := range tc.steps {
			if got := drainAt(b, s.at); got != s.want {
				t.Errorf("%s: admitted %d at %v, want %d", name, got, s.at, s.want)
			}
		}
	}
}

func TestFractionalIntervalsDoNotDrift(t *testing.T) {
	for _, rate := range []int{7e8, 3e8, 999_999_999, 1 << 29, 123_456_789, 70_001, 13} {
		b := must(NewBucket(Limit{float64(rate), 100 * rate}))
		must(b.AllowAt(year, 100*rate))
		if later := year + 50*time.Second; must(b.AllowAt(later, 50*rate+1)) || !must(b.AllowAt(later, 50*rate)) {
			t.Errorf("rate %d: 50 s did not earn exactly %d tokens", rate, 50*rate)
		}
	}
}

func TestNoSpanExceedsTheLimit(t *testing.T) {
	for start := range time.Duration(20) {
		b, admitted := must(NewBucket(Limit{7e8, 3})), 0
		for span := range 1000 {
			admitted += drainAt(b, start+time.Duration(span))
			if want := 3 + span*7/10; admitted != want {
				t.Fatalf("admitted %d in %d ns from %v, want %d", admitted, span, start, want)
			}
		}
	}
}

func TestOlderTimeEarnsNothing(t *testing.T) {
	b, admitted := must(NewBucket(Limit{10, 1})), 0
	for range 50 {
		admitted += drainAt(b, time.Second) + drainAt(b, 0)
	}
	if admitted != 1 {
		t.Errorf("admitted %d, want 1", admitted)
	}
}

func TestContentionLosesAndAddsNoToken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := must(NewBucket(Limit{5, 5}))
		var admitted atomic.Int64
		var wg sync.WaitGroup
		for range 8 {
			wg.Go(func() {
				for range 351 { // from 0 to 3.5 s
					admitted.Add(int64(drain(b.Allow)))
					time.Sleep(10 * time.Millisecond)
				}
			})
		}
		wg.Wait()
		if admitted.Load() != 22 {
			t.Errorf("admitted %d, want 22", admitted.Load())
		}
	})
}

func TestRacingTakesAreNotRefusedForAStaleClock(t *testing.T) {
	// The bucket is full again a nanosecond after any take, but each goroutine
	// keeps finding takes in it that are newer than its own reading of the clock.
	b := must(NewBucket(Limit{1e9, 1000}))
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			for range 50_000 {
				if !b.Allow() {
					t.Error("refused with tokens to spare")
					return
				}
			}
		})
	}
	wg.Wait()
}

func TestBadCostTakesAndAddsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, start := must(NewBucket(Limit{1, 5})), time.Now()
		drain(b.Allow)
		for n, want := range map[int]error{-3: ErrInvalidCost, 0: ErrInvalidCost, 6: ErrNeverFits, math.MaxInt: ErrNeverFits} {
			_, takeErr := b.Take(t.Context(), n)
			_, atErr := b.AllowAt(0, n)
			_, delayErr := b.Delay(n)
			for _, err := range []error{takeErr, atErr, delayErr, b.Wait(t.Context(), n)} {
				if !errors.Is(err, want) {
					t.Errorf("cost %d: got %v, want %v", n, err, want)
				}
			}
		}
		if delay := must(b.Delay(2)); delay != 2*time.Second || time.Since(start) != 0 {
			t.Errorf("after %v, 2 tokens are %v away; want 0s and 2s", time.Since(start), delay)
		}
	})
}

func TestDelayIsJustLongEnough(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, rate := range []float64{minRate, 3, 17, 123_456.789, 7e8} {
			b := must(NewBucket(Limit{rate, 5}))
			if delay := must(b.Delay(5)); delay != 0 {
				t.Errorf("rate %v: a full bucket has the delay %v", rate, delay)
			}
			drain(b.Allow)
			if delay := must(b.Delay(4)); must(b.AllowAt(delay-1, 4)) || !must(b.AllowAt(delay, 4)) {
				t.Errorf("rate %v: 4 tokens do not arrive at %v", rate, delay)
			}
		}
	})
}

func TestWaitPacesACrowd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, start := must(NewBucket(Limit{10, 5})), time.Now()
		var wg sync.WaitGroup
		for range 105 {
			wg.Go(func() {
				if err := b.Wait(t.Context(), 1); err != nil {
					t.Error(err)
				}
			})
		}
		wg.Wait()
		if took := time.Since(start); took != 10*time.Second {
			t.Errorf("took %v, want 10s", took)
		}
	})
}

func TestWaitHonoursItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, start := must(NewBucket(Limit{1, 5})), time.Now()
		drain(b.Allow)
		check := func(ctx context.Context, n int, want error, at time.Duration) {
			t.Helper()
			if err := b.Wait(ctx, n); !errors.Is(err, want) || time.Since(start) != at {
				t.Errorf("got %v at %v, want %v at %v", err, time.Since(start), want, at)
			}
		}
		short, cancel := context.WithTimeout(t.Context(), 1500*time.Millisecond)
		defer cancel()
		check(short, 2, context.DeadlineExceeded, 0)

		cancelled, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Millisecond, cancel)
		check(cancelled, 5, context.Canceled, time.Millisecond)

		// The failed waits took nothing.
		check(short, 1, nil, time.Second)
	})
}

func TestCancelledWaitersDelayNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, start := must(NewBucket(Limit{10, 1})), time.Now()
		drain(b.Allow)
		ctx, cancel := context.WithCancel(t.Context())
		for range 200 {
			go func() { _ = b.Wait(ctx, 1) }()
		}
		synctest.Wait()
		time.AfterFunc(time.Millisecond, cancel)
		if err := b.Wait(t.Context(), 1); err != nil || time.Since(start) != 100*time.Millisecond {
			t.Errorf("got %v after %v, want the next token, at 100ms", err, time.Since(start))
		}
	})
}

func TestTakesAllocateNothing(t *testing.T) {
	for _, limit := range []Limit{{1e9, 1e6}, {minRate, 1}} {
		b, k := must(NewBucket(limit)), must(NewKeyed(limit, KeyedConfig{}))
		rules := must(NewRules([]Rule{{Name: "a", Scope: PerCallerAndMethod, Limit: limit}, {Name: "b", Scope: Overall, Limit: limit}}, RulesConfig{}))
		if allocs := testing.AllocsPerRun(100, func() {
			must(b.Take(t.Context(), 1))
			must(k.Take(t.Context(), "alice", 1))
			must(rules.Take(t.Context(), Call{Caller: "alice", Method: "m"}, 1))
		}); allocs != 0 {
			t.Errorf("%+v: %v allocations", limit, allocs)
		}
	}
}
