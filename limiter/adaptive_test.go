//go:build !race

package limiter

import (
	"fmt"
	"testing"
	"time"
)

// wantGoodput lets d pass, and wants the workers 90% busy and the p99 within so many times the unloaded one.
func (f *flow) wantGoodput(d time.Duration, tail float64) {
	s := f.scene
	s.t.Helper()
	y := f.measure(d)
	goodput, p99 := y.goodput(s.dependency.workers, d), float64(y.p99())/float64(f.unloadedP99())
	s.t.Logf("goodput %.3f, p99 %.2f times the unloaded, limit %d", goodput, p99, s.limit.Limit())
	if goodput < 0.9 || p99 > tail {
		s.t.Errorf("want a goodput of 0.9 and a p99 within %v times the unloaded", tail)
	}
}

// wantNoneShed lets d pass, and counts from the flow's last tally.
func (f *flow) wantNoneShed(d time.Duration) {
	s := f.scene
	s.t.Helper()
	s.run(d)
	if y := f.take(); y.shed > 0 || y.calls() == 0 {
		s.t.Errorf("%d of %d calls were shed; the limit is %d", y.shed, y.calls(), s.limit.Limit())
	}
}

func TestAdaptiveHoldsOverload(t *testing.T) {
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
		play(t, fmt.Sprint(c.workers, c.service, " ", c.shape), 1, c.workers, func(s *scene) {
			f := s.add(flow{service: c.service, shape: c.shape})
			f.offer(c.load * float64(c.workers))
			s.run(time.Duration(c.spans) * c.service)
			f.wantGoodput(time.Duration(c.spans)*c.service, 3)
			if inFlight, _ := s.limit.Load(); inFlight > 3*c.workers {
				s.t.Errorf("%d in flight", inFlight)
			}
		})
	}
}

// Every call counts, from the first of the overload.
func TestOnsetOfOverloadLeavesLittleBacklog(t *testing.T) {
	for _, c := range []struct {
		workers    int
		service    time.Duration
		shape      string
		load       float64
		spans      int     // the overload's length, in service times
		cold, warm float64 // the highest p99, over the unloaded one
	}{
		{8, typical, "constant", 10, 750, 3.5, 3},
		{8, typical, "constant", 3, 750, 4, 3},
		{2, typical, "constant", 10, 750, 25, 20},
		{8, typical, "exponential", 10, 750, 2.2, 5.4},
		{50, typical, "constant", 10, 100, 18, 6},
		{8, time.Second, "constant", 10, 200, 30, 25},
	} {
		for start, tail := range map[string]float64{"cold": c.cold, "warm": c.warm} {
			playSeeds(t, fmt.Sprintf("%vx %d of %v %s %s", c.load, c.workers, c.service, c.shape, start), c.workers, func(s *scene) {
				f := s.add(flow{service: c.service, shape: c.shape})
				if start == "warm" {
					f.offer(float64(c.workers) / 2)
					s.run(100 * c.service)
				}
				f.offer(c.load * float64(c.workers))
				f.wantGoodput(time.Duration(c.spans)*c.service, tail)
			})
		}
	}
}

// Deadlines cap the latency, so it can't keep rising.
func TestOverloadThatDeadlinesHide(t *testing.T) {
	for _, workers := range []int{1, 4, 50} {
		for _, load := range []float64{1.5, 10} {
			playSeeds(t, fmt.Sprint(load, "x ", workers), workers, func(s *scene) {
				f := s.add(flow{service: 250 * time.Millisecond, timeout: time.Second})
				f.offer(load * float64(workers))
				s.run(time.Minute)
				f.wantGoodput(time.Minute, 4)
			})
		}
	}
}

func TestOnePercentOverCapacity(t *testing.T) {
	for _, c := range []struct {
		workers int
		service time.Duration
		shape   string
	}{{8, typical, "constant"}, {8, typical, "exponential"}, {4, 100 * time.Millisecond, "constant"}, {100, 250 * time.Millisecond, "constant"}} {
		play(t, fmt.Sprint(c), 1, c.workers, func(s *scene) {
			f := s.add(flow{service: c.service, shape: c.shape})
			f.offer(1.01 * float64(c.workers))
			f.wantGoodput(10*time.Minute, 5)
		})
	}
}

func TestAdaptiveFollowsCapacity(t *testing.T) {
	for name, half := range map[string]struct {
		workers int
		service time.Duration
	}{"half the workers": {4, typical}, "twice the time": {8, 2 * typical}} {
		for _, shape := range []string{"constant", "exponential"} {
			playSeeds(t, name+" "+shape, 8, func(s *scene) {
				f := s.add(flow{service: typical, shape: shape})
				f.offer(40)
				s.run(5 * time.Second)
				s.dependency.workers, f.service = half.workers, half.service
				s.run(8 * time.Second)
				f.wantGoodput(8*time.Second, 3)
				s.dependency.workers, f.service = 8, typical
				s.run(8 * time.Second)
				f.wantGoodput(8*time.Second, 3)
				f.offer(4)
				f.measure(2 * time.Second)
				f.wantNoneShed(10 * time.Second)
			})
		}
	}
}

func TestAdaptiveSparesAHealthyServer(t *testing.T) {
	for shape := range shapes {
		for _, service := range []time.Duration{200 * time.Microsecond, typical, 2 * time.Second} {
			spare := func(name string, workers int, test func(*flow)) {
				play(t, fmt.Sprint(name, " ", shape, " ", service), 1, workers, func(s *scene) { test(s.add(flow{service: service, shape: shape})) })
			}
			spare("light", 40, func(f *flow) {
				f.offer(20)
				f.wantNoneShed(300 * service)
			})
			spare("growing", 0, func(f *flow) {
				for busy := 1.0; busy < 1000; busy *= 3 {
					f.offer(busy)
					f.wantNoneShed(10 * service)
				}
			})
			spare("bursty", 0, func(f *flow) {
				f.offer(1)
				for range 4 {
					f.burst(1000)
					f.wantNoneShed(50 * service)
				}
			})
			spare("surging", 0, func(f *flow) {
				f.offer(5)
				f.wantNoneShed(40 * service)
				f.offer(100)
				f.wantNoneShed(20 * service)
			})
			spare("slower", 0, func(f *flow) {
				f.offer(20)
				f.wantNoneShed(100 * service)
				f.service *= 4
				f.wantNoneShed(100 * f.service)
			})
		}
	}
}

// Until its first calls end, such a surge can't be told from overload. If they take longer than MaxWait, some are shed meanwhile.
func TestSurgeOfSlowerCallsIsSoonLetIn(t *testing.T) {
	for service, most := range map[time.Duration]int{typical: 0, 250 * time.Millisecond: 400} {
		playSeeds(t, service.String(), 0, func(s *scene) {
			f := s.add(flow{service: service})
			f.offer(10)
			s.run(100 * service)
			f.service *= 4
			f.offer(400)
			if y := f.measure(20 * service); y.shed > most {
				s.t.Errorf("%d calls were shed at first", y.shed)
			}
			f.wantNoneShed(100 * service)
		})
	}
}

func TestBurstThatDrainsInTimeIsQueued(t *testing.T) {
	play(t, "one after another", 1, 10, func(s *scene) {
		f := s.add(flow{service: typical})
		f.offer(1)
		for range 10 {
			f.burst(300)
			f.wantNoneShed(2 * time.Second)
		}
	})
	playSeeds(t, "long after overload", 10, func(s *scene) {
		f := s.add(flow{service: typical})
		f.offer(100)
		s.run(2 * time.Second)
		f.offer(0)
		f.measure(time.Minute)
		f.burst(200)
		f.wantNoneShed(2 * time.Second)
	})
}

func TestImpatientCallerShedsNobody(t *testing.T) {
	for _, outlives := range []bool{false, true} {
		for _, name := range []string{"impatient", "other"} { // Callers can't always be told apart.
			for _, head := range []time.Duration{0, 10 * time.Second} {
				playSeeds(t, fmt.Sprint(name, " outlives ", outlives, " after ", head), 0, func(s *scene) {
					other := s.add(flow{Work: Work{Caller: "other"}, service: typical, shape: "exponential", timeout: 2 * time.Second})
					impatient := s.add(flow{Work: Work{Caller: name}, service: 2 * time.Second, timeout: 500 * time.Millisecond, outlives: outlives})
					other.offerRate(100)
					s.run(head)
					impatient.offerRate(30)
					other.wantNoneShed(time.Minute)
					impatient.wantNoneShed(0)
				})
			}
		}
	}
}

func TestSickDependencyRecovers(t *testing.T) {
	for _, outlives := range []bool{false, true} {
		playSeeds(t, fmt.Sprint("outlives ", outlives), 20, func(s *scene) {
			f := s.add(flow{service: typical, timeout: time.Second, outlives: outlives})
			f.offer(60)
			s.run(3 * time.Second)
			f.service = 5 * time.Second
			s.run(time.Minute)
			if inFlight, _ := s.limit.Load(); inFlight > 60 {
				s.t.Errorf("%d calls pile up on the dependency", inFlight)
			}
			f.service = typical
			s.run(15 * time.Second)
			f.wantGoodput(2*time.Second, 3)
		})
	}
}

func TestReplaysDoNotSetTheUnloadedLatency(t *testing.T) {
	play(t, "", 1, 20, func(s *scene) {
		f, replays := s.add(flow{service: typical}), s.add(flow{service: typical, bypasses: 1, replayed: true})
		f.offer(60)
		s.run(3 * time.Second)
		for range 5 {
			replays.offerRate(20_000)
			f.wantGoodput(time.Second, 3)
			replays.offerRate(0)
			f.wantGoodput(time.Second, 3)
		}
	})
}

func TestAdaptiveStaysWithinFloorAndCeiling(t *testing.T) {
	play(t, "", 1, 0, func(s *scene) {
		s.limit = must(NewConcurrency(40, ConcurrencyConfig{Adaptive: true, MinInFlight: 5}))
		f := s.add(flow{service: typical, timeout: time.Second})
		f.offer(100)
		s.run(2 * time.Second)
		if inFlight, _ := s.limit.Load(); inFlight != 40 || s.limit.Limit() != 40 {
			s.t.Errorf("%d are in flight under a limit of %d, want the ceiling", inFlight, s.limit.Limit())
		}
		s.dependency.workers = 1
		if s.run(time.Minute); s.limit.Limit() < 5 || s.limit.Limit() > 8 {
			s.t.Errorf("the limit is %d, want it near the floor", s.limit.Limit())
		}
	})
}
