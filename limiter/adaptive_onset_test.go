package limiter

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"
)

func simulateSeeds(t *testing.T, name string, workers int, service time.Duration, shape string, test func(*scene)) {
	for seed := range uint64(3) {
		simulate(t, fmt.Sprint(name, " seed ", seed), func(t *testing.T) {
			s := newScene(t, workers, service, shape)
			s.random = rand.New(rand.NewPCG(seed, 7))
			test(s)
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
		cold, warm float64 // the highest p99, in service times
	}{
		{8, typical, "constant", 10, 750, 3.5, 3},
		{8, typical, "constant", 3, 750, 4, 3},
		{2, typical, "constant", 10, 750, 25, 20},
		{8, typical, "exponential", 10, 750, 10, 25},
		{50, typical, "constant", 10, 100, 18, 6},
		{8, time.Second, "constant", 10, 200, 30, 25},
	} {
		for start, want := range map[string]float64{"cold": c.cold, "warm": c.warm} {
			name := fmt.Sprintf("%vx %d of %v %s %s", c.load, c.workers, c.service, c.shape, start)
			simulateSeeds(t, name, c.workers, c.service, c.shape, func(s *scene) {
				if start == "warm" {
					s.offer(float64(c.workers)/2, 100*c.service)
				}
				length := time.Duration(c.spans) * c.service
				y := s.offer(c.load*float64(c.workers), length)
				goodput, p99 := float64(y.work)/float64(length)/float64(c.workers), float64(y.p99())/float64(c.service)
				s.t.Logf("goodput %.2f, p99 %.1f service times", goodput, p99)
				if goodput < 0.9 || p99 > want {
					s.t.Errorf("want a goodput of 0.9 and a p99 within %v", want)
				}
			})
		}
	}
}

func TestSurgeOnAHealthyServerIsNotShed(t *testing.T) {
	for shape := range shapes {
		simulateSeeds(t, shape, 0, typical, shape, func(s *scene) {
			s.offer(5, 40*typical)
			s.wantNoneShed(s.offer(100, 20*typical))
		})
	}
	simulateSeeds(t, "of slower calls", 0, typical, "constant", func(s *scene) {
		s.offer(10, 100*typical)
		s.service *= 4
		s.wantNoneShed(s.offer(400, 100*typical))
	})
}

func TestBurstLongAfterOverloadMayQueue(t *testing.T) {
	simulateSeeds(t, "constant", 10, typical, "constant", func(s *scene) {
		s.offer(100, 2*time.Second)
		s.run(time.Minute)
		s.take()
		for range 200 {
			s.call()
		}
		s.wantNoneShed(s.offer(1, 2*time.Second))
	})
}
