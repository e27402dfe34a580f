package limiter

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/grpcguard/grpcguard/limiter/internal/turns"
)

func hint(ctx context.Context, b *Bucket, n int) time.Duration {
	return must(b.Take(ctx, n)).RetryAfter
}

func TestHintsNameSuccessiveRefillsAndTakeNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := must(NewBucket(Limit{1, 5}))
		drain(b.Allow)
		got := []time.Duration{hint(t.Context(), b, 1), hint(t.Context(), b, 3), hint(t.Context(), b, 1)}
		if want := []time.Duration{time.Second, 4 * time.Second, 5 * time.Second}; !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
		time.Sleep(2 * time.Second)
		if n := drain(b.Allow); n != 2 {
			t.Errorf("admitted %d, want 2", n)
		}
	})
}

func TestTurnsPastADeadlineDelayNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := must(NewBucket(Limit{1, 5}))
		drain(b.Allow)
		hurried, cancel := context.WithTimeout(t.Context(), 2500*time.Millisecond)
		defer cancel()
		for i := range 20 {
			if got, want := hint(hurried, b, 1), time.Duration(i+1)*time.Second; got != want {
				t.Errorf("hurried caller %d got %v, want %v", i, got, want)
			}
		}
		if got := hint(t.Context(), b, 1); got != 3*time.Second {
			t.Errorf("a patient caller got %v, want 3s", got)
		}
	})
}

func TestLineStartsOverWhenTheBucketFillsUnused(t *testing.T) {
	for _, timeout := range []time.Duration{time.Millisecond, time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			b := must(NewBucket(Limit{10, 5}))
			for round := range 2 {
				ctx, cancel := context.WithTimeout(t.Context(), timeout)
				drain(b.Allow)
				if got := hint(ctx, b, 1); got != 100*time.Millisecond {
					t.Errorf("timeout %v, round %d: the first hint is %v, want 100ms", timeout, round, got)
				}
				for range 1000 {
					hint(ctx, b, 1)
				}
				cancel()
				time.Sleep(500 * time.Millisecond)
			}
		})
	}
}

func TestHintsAreCappedButNeverTooEarly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, distinct := must(NewBucket(Limit{1, 5})), map[time.Duration]bool{}
		drain(b.Allow)
		for range 1000 {
			got := hint(t.Context(), b, 1)
			if distinct[got] = true; got < time.Second || got > turns.MaxHint {
				t.Fatalf("got %v, want 1s to %v", got, turns.MaxHint)
			}
		}
		if len(distinct) < 990 {
			t.Errorf("only %d of 1000 hints differ", len(distinct))
		}

		daily := must(NewBucket(Limit{minRate, 1}))
		drain(daily.Allow)
		if got := hint(t.Context(), daily, 1); got != 24*time.Hour {
			t.Errorf("got %v, want 24h", got)
		}
	})
}

// herd is a crowd of clients that arrive at once and obey hints as real ones
// do: rounded up to a millisecond, late, and no sooner than their own backoff.
type herd struct {
	limit          Limit
	attemptTimeout time.Duration
	late           time.Duration
}

const herdSize = 500

func (h herd) attempts(ctx context.Context, b *Bucket, random *rand.Rand) int {
	for attempt := 1; ; attempt++ {
		attemptCtx, cancel := context.WithTimeout(ctx, h.attemptTimeout)
		decision := must(b.Take(attemptCtx, 1))
		cancel()
		if decision.OK {
			return attempt
		}
		backoff := time.Duration(random.Int64N(int64(100 * time.Millisecond << min(attempt-1, 5))))
		rounded := (decision.RetryAfter + time.Millisecond - 1).Truncate(time.Millisecond)
		time.Sleep(max(rounded, backoff) + time.Duration(random.Int64N(int64(h.late))))
	}
}

func TestHerdReturnsAsALine(t *testing.T) {
	for name, tc := range map[string]struct {
		herd
		slowdown float64
	}{
		"punctual":        {herd{Limit{100, 10}, time.Hour, 1}, 1.1},
		"late":            {herd{Limit{100, 10}, time.Hour, 50 * time.Millisecond}, 1.1},
		"attempt timeout": {herd{Limit{100, 10}, 100 * time.Millisecond, 5 * time.Millisecond}, 1.1},
		"no burst":        {herd{Limit{100, 1}, time.Hour, time.Millisecond}, 1.3},
	} {
		synctest.Test(t, func(t *testing.T) {
			b, start := must(NewBucket(tc.limit)), time.Now()
			attempts := make([]int, herdSize)
			var wg sync.WaitGroup
			for i := range attempts {
				wg.Go(func() { attempts[i] = tc.attempts(t.Context(), b, rand.New(rand.NewPCG(1, uint64(i)))) })
			}
			wg.Wait()

			total := 0
			for _, n := range attempts {
				total += n
			}
			mean, most := float64(total)/herdSize, slices.Max(attempts)
			slowdown := time.Since(start).Seconds() * tc.limit.Rate / float64(herdSize-tc.limit.Burst)
			t.Logf("%s: %.3f attempts each, %d at most, %.3f times the ideal time", name, mean, most, slowdown)
			if mean > 2.2 || most > 5 || slowdown > tc.slowdown {
				t.Errorf("%s: want at most 2.2, 5 and %v", name, tc.slowdown)
			}
		})
	}
}
