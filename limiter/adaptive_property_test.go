//go:build !race

package limiter

import (
	"flag"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"testing"
	"time"
)

var scenes = flag.Uint64("scenes", 6, "how many servers each property of the adaptive limit draws")

// between draws a number whose logarithm is uniform.
func (s *scene) between(least, most float64) float64 {
	return least * math.Pow(most/least, s.random.Float64())
}

func (s *scene) lasting(least, most time.Duration) time.Duration {
	return time.Duration(s.between(float64(least), float64(most)))
}

func (s *scene) anyShape() string {
	return slices.Sorted(maps.Keys(shapes))[s.random.IntN(len(shapes))]
}

// The server has no bottleneck, so an unguarded one would refuse nothing.
func TestNeverWorseThanNoGuard(t *testing.T) {
	const quickest, slowest, spells = time.Millisecond, 5 * time.Second, 12
	for seed := range *scenes {
		play(t, fmt.Sprint("seed ", seed), seed, 0, func(s *scene) {
			var rates []float64
			for i := range 1 + s.random.IntN(3) {
				f := s.add(flow{
					Work: Work{Caller: strconv.Itoa(i * s.random.IntN(2))}, service: s.lasting(quickest, slowest), shape: s.anyShape(),
					timeout: []time.Duration{0, 10 * time.Second, time.Minute}[s.random.IntN(3)], outlives: s.random.IntN(2) == 0, oneOff: s.random.IntN(4) == 0,
				})
				rates = append(rates, s.between(5, 300))
				f.offerRate(rates[i])
			}
			impatient := s.add(flow{Work: Work{Caller: strconv.Itoa(s.random.IntN(2))}, outlives: s.random.IntN(2) == 0})
			for range spells {
				i, length := s.random.IntN(len(rates)), s.lasting(2*time.Second, 40*time.Second)
				f, spell := s.flows[i], []string{"step", "drift", "rate", "burst", "errors", "impatience"}[s.random.IntN(6)]
				switch spell {
				case "step":
					f.service, f.shape = s.lasting(quickest, slowest), s.anyShape()
				case "drift":
					from, to := f.service, s.lasting(quickest, slowest)
					for step := range 100 {
						s.after(length*time.Duration(step)/100, func() { f.service = from + (to-from)*time.Duration(step)/100 })
					}
				case "rate":
					rates[i] = s.between(5, 300)
					f.offerRate(rates[i])
				case "burst":
					f.burst(int(s.between(50, 2000)))
				case "errors": // They return at once.
					f.bypasses = []float64{0.5, 0.9, 1}[s.random.IntN(3)]
				case "impatience":
					impatient.service = s.lasting(100*time.Millisecond, slowest)
					impatient.timeout = s.lasting(impatient.service/20, impatient.service)
					impatient.offerRate(s.between(5, 100))
				}
				s.run(length)
				f.bypasses = 0
				impatient.offerRate(0)
				s.t.Logf("%v: %s of flow %d: %.0f/s of %v %s; %d and %d shed, limit %d", s.now().Round(time.Second), spell, i, rates[i], f.service, f.shape, f.shed, impatient.shed, s.limit.Limit())
			}
			var shed, calls int
			for _, f := range s.flows {
				shed, calls = shed+f.shed, calls+f.calls()
			}
			if s.t.Logf("shed: %.3f%%", 100*float64(shed)/float64(calls)); 100*shed >= calls {
				s.t.Errorf("%d of %d calls were shed", shed, calls)
			}
		})
	}
}

func TestAnyBottleneckIsKeptBusy(t *testing.T) {
	for seed := range *scenes {
		play(t, fmt.Sprint("seed ", seed), seed, 0, func(s *scene) {
			workers, load, service := int(s.between(2, 300)), s.between(1.2, 10), s.lasting(time.Millisecond, 2*time.Second)
			s.dependency.workers = workers
			like := flow{service: service, shape: s.anyShape(), outlives: s.random.IntN(2) == 0, oneOff: s.random.IntN(4) == 0}
			// Deadlines leave room for even the slowest calls, unless the server lets a backlog build up.
			like.timeout = time.Duration(s.between(8, 50) * float64(s.add(like).unloadedP99()))
			if s.random.IntN(4) == 0 {
				like.bypasses = 0.5
			}
			s.flows = nil
			for i := range 1 + s.random.IntN(4) {
				like.Caller = strconv.Itoa(i)
				s.add(like)
			}
			offer := func(load float64) {
				for _, f := range s.flows {
					f.offer(load * float64(workers) / float64(len(s.flows)) / (1 - f.bypasses))
				}
			}
			if s.random.IntN(2) == 0 {
				offer(s.between(0.1, 0.8))
				s.run(100 * service)
			}
			// The limit has two spans to settle in, and the third is measured.
			span := max(2*like.timeout, service*time.Duration(max(150, 6000/workers)))
			offer(load)
			s.run(2 * span)
			for _, f := range s.flows {
				f.take()
			}
			s.run(span)
			var goodput float64
			for _, f := range s.flows {
				goodput += f.goodput(workers, span)
			}
			s.t.Logf("%.1f times %d workers of %v %s (%d flows, timeout %v, outlives %v, bypass %v): limit %d, goodput: %.3f", load, workers, service, like.shape, len(s.flows), like.timeout, like.outlives, like.bypasses, s.limit.Limit(), goodput)
			if goodput < 0.9 {
				s.t.Error("want a goodput of 0.9")
			}
		})
	}
}
