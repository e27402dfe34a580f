package limiter

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"
)

// A shape draws a service time whose mean is 1.
type shape func(*rand.Rand) float64

var shapes = map[string]shape{
	"constant":     func(*rand.Rand) float64 { return 1 },
	"exponential":  (*rand.Rand).ExpFloat64,
	"heavy-tailed": func(r *rand.Rand) float64 { return math.Exp(1.2*r.NormFloat64() - 0.72) },
	"mixed":        func(r *rand.Rand) float64 { return []float64{0.1, 9.1}[r.IntN(10)/9] },
}

// scene offers open-loop load to a pool of workers behind an adaptive limit, in simulated time.
type scene struct {
	t       *testing.T
	limit   *Concurrency
	random  *rand.Rand
	shape   shape
	service time.Duration
	outcome Outcome
	workers int

	calls  sync.WaitGroup
	mu     sync.Mutex
	freeAt []time.Time // sorted; when each worker has finished its work
	tally  *tally
}

// tally counts what ended during one stretch of a scene.
type tally struct {
	shed      int
	work      time.Duration
	latencies []time.Duration
}

func (y *tally) p99() time.Duration {
	slices.Sort(y.latencies)
	return y.latencies[len(y.latencies)*99/100]
}

// newScene returns a scene, which has no bottleneck if workers is 0.
func newScene(t *testing.T, workers int, service time.Duration, shapeName string) *scene {
	s := &scene{
		t: t, limit: must(NewConcurrency(DefaultMaxInFlight, ConcurrencyConfig{Adaptive: true})),
		random: rand.New(rand.NewPCG(1, 2)), shape: shapes[shapeName], service: service, workers: workers, tally: &tally{},
	}
	t.Cleanup(s.calls.Wait)
	return s
}

// occupy returns when work that arrives now is done.
func (s *scene) occupy(work time.Duration, workers int) time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	start := time.Now()
	if workers == 0 {
		return start.Add(work)
	}
	for len(s.freeAt) >= workers {
		if s.freeAt[0].After(start) {
			start = s.freeAt[0]
		}
		s.freeAt = s.freeAt[1:]
	}
	end := start.Add(work)
	i, _ := slices.BinarySearchFunc(s.freeAt, end, time.Time.Compare)
	s.freeAt = slices.Insert(s.freeAt, i, end)
	return end
}

func (s *scene) call() {
	work, outcome, workers := time.Duration(s.shape(s.random)*float64(s.service)), s.outcome, s.workers
	s.calls.Go(func() {
		start := time.Now()
		p, err := s.limit.Acquire(context.Background(), 1)
		if err == nil {
			time.Sleep(time.Until(s.occupy(work, workers)))
			p.Release(outcome)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if err != nil {
			s.tally.shed++
			return
		}
		s.tally.work += work
		s.tally.latencies = append(s.tally.latencies, time.Since(start))
	})
}

// offer makes Poisson arrivals for d, enough to keep that many workers busy.
func (s *scene) offer(busy float64, d time.Duration) *tally {
	for end := time.Now().Add(d); time.Now().Before(end); {
		s.call()
		time.Sleep(time.Duration(s.random.ExpFloat64() * float64(s.service) / busy))
	}
	return s.take()
}

func (s *scene) take() *tally {
	s.mu.Lock()
	defer s.mu.Unlock()
	y := s.tally
	s.tally = &tally{}
	return y
}

// wantGoodput offers load for d, and wants the workers 90% busy and the p99 within 3 times the unloaded one.
func (s *scene) wantGoodput(busy float64, d time.Duration) {
	s.t.Helper()
	var unloaded tally
	for range 10_000 {
		unloaded.latencies = append(unloaded.latencies, time.Duration(s.shape(s.random)*float64(s.service)))
	}
	y := s.offer(busy, d)
	goodput, p99 := float64(y.work)/float64(d)/float64(s.workers), float64(y.p99())/float64(unloaded.p99())
	s.t.Logf("goodput %.3f, p99 %.2f times the unloaded, limit %d", goodput, p99, s.limit.Limit())
	if goodput < 0.9 || p99 > 3 {
		s.t.Error("want a goodput of 0.9 and a p99 within 3 times the unloaded")
	}
}

func (s *scene) wantNoneShed(y *tally) {
	s.t.Helper()
	if y.shed > 0 {
		s.t.Errorf("%d calls were shed and %d served; the limit is %d", y.shed, len(y.latencies), s.limit.Limit())
	}
}
