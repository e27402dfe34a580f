package limiter

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"
)

const typical = 20 * time.Millisecond

func simulate(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

func TestAdaptiveHoldsOverloadFromTheFirstCall(t *testing.T) {
	for _, c := range []struct {
		workers int
		service time.Duration
		shape   string
		load    float64
		spans   int // service times to settle, and again to measure
	}{
		{2, 200 * time.Microsecond, "constant", 10, 1000},
		{2, 2 * time.Second, "constant", 10, 1000},
		{2, typical, "exponential", 10, 2000},
		{20, typical, "constant", 10, 100},
		{20, 2 * time.Second, "constant", 10, 200},
		{20, typical, "exponential", 10, 300},
		{20, typical, "heavy-tailed", 4, 700},
		{20, typical, "mixed", 4, 700},
		{2000, 2 * time.Second, "constant", 2, 40},
	} {
		simulate(t, fmt.Sprint(c.workers, c.service, " ", c.shape), func(t *testing.T) {
			s, busy := newScene(t, c.workers, c.service, c.shape), c.load*float64(c.workers)
			s.offer(busy, time.Duration(c.spans)*c.service)
			s.wantGoodput(busy, time.Duration(c.spans)*c.service)
			if inFlight, queued := s.limit.Load(); inFlight+queued > 4*c.workers {
				t.Errorf("%d in flight and %d queued", inFlight, queued)
			}
		})
	}
}

func TestAdaptiveFollowsCapacity(t *testing.T) {
	for name, half := range map[string]struct {
		workers int
		service time.Duration
	}{"half the workers": {4, typical}, "twice the time": {8, 2 * typical}} {
		for _, shape := range []string{"constant", "exponential"} {
			simulate(t, name+" "+shape, func(t *testing.T) {
				s := newScene(t, 8, typical, shape)
				s.offer(40, 5*time.Second)
				s.workers, s.service = half.workers, half.service
				s.offer(40, 8*time.Second)
				s.wantGoodput(40, 8*time.Second)
				s.workers, s.service = 8, typical
				s.offer(40, 8*time.Second)
				s.wantGoodput(40, 8*time.Second)
				s.offer(4, 2*time.Second)
				s.wantNoneShed(s.offer(4, 10*time.Second))
			})
		}
	}
}

func TestAdaptiveSparesAHealthyServer(t *testing.T) {
	for shape := range shapes {
		for _, service := range []time.Duration{200 * time.Microsecond, typical, 2 * time.Second} {
			name := fmt.Sprint(" ", shape, " ", service)
			simulate(t, "light"+name, func(t *testing.T) {
				s := newScene(t, 40, service, shape)
				s.wantNoneShed(s.offer(20, 300*service))
			})
			simulate(t, "growing"+name, func(t *testing.T) {
				s := newScene(t, 0, service, shape)
				for busy := 1.0; busy < 1000; busy *= 3 {
					s.wantNoneShed(s.offer(busy, 10*service))
				}
			})
			simulate(t, "bursty"+name, func(t *testing.T) {
				s := newScene(t, 0, service, shape)
				for range 4 {
					for range 1000 {
						s.call()
					}
					s.wantNoneShed(s.offer(1, 50*service))
				}
			})
			simulate(t, "slower"+name, func(t *testing.T) {
				s := newScene(t, 0, service, shape)
				s.offer(20, 100*service)
				s.service *= 4
				s.wantNoneShed(s.offer(80, 100*s.service))
			})
		}
	}
}

func TestAdaptiveQueuesABurstThatDrainsInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t, 10, typical, "constant")
		for range 10 {
			for range 300 {
				s.call()
			}
			s.wantNoneShed(s.offer(1, 2*time.Second))
		}
	})
}

func TestSteadyTimeoutsKeepTheLimitDown(t *testing.T) {
	for name, outcome := range map[string]Outcome{"cut short": TimedOut, "late": Late} {
		simulate(t, name, func(t *testing.T) {
			s := newScene(t, 20, typical, "constant")
			s.offer(60, 3*time.Second)
			s.workers, s.service, s.outcome = 0, 5*time.Second, outcome
			s.offer(100, 2*time.Minute)
			for range 18 {
				if s.offer(100, 10*time.Second); s.limit.Limit() > 2 {
					t.Fatalf("the limit is %d", s.limit.Limit())
				}
			}
			s.workers, s.service, s.outcome = 20, typical, Ran
			s.offer(60, 8*time.Second)
			s.wantGoodput(60, 2*time.Second)
		})
	}
}

func TestImpatientCallersDoNotLowerTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t, 0, typical, "constant")
		s.offer(30, time.Second)
		s.outcome = Late
		s.wantNoneShed(s.offer(30, 3*time.Second))
		s.service, s.outcome = typical/10, TimedOut
		s.wantNoneShed(s.offer(3, 3*time.Second))
		if s.limit.Limit() < 30 {
			t.Errorf("the limit is %d", s.limit.Limit())
		}
	})
}

func TestReplaysDoNotSetTheUnloadedLatency(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t, 20, typical, "constant")
		s.offer(60, 3*time.Second)
		s.finish()
		settled := s.limit.Limit()
		s.service, s.outcome = 50*time.Microsecond, Skipped
		s.offer(0.01, time.Minute)
		s.service, s.outcome = typical, Ran
		if s.offer(60, typical); s.limit.Limit()*10 < settled*8 {
			t.Errorf("the limit went from %d to %d", settled, s.limit.Limit())
		}
		s.offer(60, time.Second)
		s.wantGoodput(60, 2*time.Second)
	})
}

func TestAdaptiveStaysWithinFloorAndCeiling(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t, 0, typical, "constant")
		s.limit = must(NewConcurrency(40, ConcurrencyConfig{Adaptive: true, MinInFlight: 5}))
		if s.offer(100, time.Second); s.limit.Limit() != 40 {
			t.Errorf("the limit is %d, want the ceiling", s.limit.Limit())
		}
		s.service, s.outcome = time.Second, TimedOut
		if s.offer(100, time.Minute); s.limit.Limit() != 5 {
			t.Errorf("the limit is %d, want the floor", s.limit.Limit())
		}
		s.finish()
		if _, err := s.limit.Acquire(t.Context(), 40); err != nil {
			t.Errorf("work heavier than the limit can't run alone: %v", err)
		}
	})
}

func TestCallersWhoLeftDoNotStretchTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limit := must(NewConcurrency(DefaultMaxInFlight, ConcurrencyConfig{Adaptive: true}))
		for range startLimit {
			must(limit.Acquire(t.Context(), 1))
		}
		queue := func(deadline time.Duration) (leave func()) {
			ctx, cancel := context.WithTimeout(t.Context(), deadline)
			go func() { _, _ = limit.Acquire(ctx, 1) }()
			synctest.Wait()
			return cancel
		}
		defer queue(time.Hour)()
		for range 3000 {
			queue(time.Hour)()
		}
		defer queue(100 * time.Millisecond)()
		if time.Sleep(60 * time.Millisecond); limit.Limit() > startLimit+4 {
			t.Errorf("two waiters raised the limit to %d", limit.Limit())
		}
	})
}
