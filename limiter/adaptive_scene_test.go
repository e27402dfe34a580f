package limiter

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"sort"
	"sync"
	"testing"
	"testing/synctest"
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
//
// A scene plays out the same way every time. Seeded randomness is not enough for that, because
// goroutines that wake at one simulated instant run in any order, and one swap changes all that the
// limit learns afterwards. So only Acquire has its own goroutine. The test's goroutine starts and
// ends the work of every call, one call at a time, and lets the limiter settle in between.
type scene struct {
	t       *testing.T
	limit   *Concurrency
	random  *rand.Rand
	shape   shape
	service time.Duration
	outcome Outcome
	workers int

	lastCall time.Time
	running  []*sceneCall // sorted by end
	freeAt   []time.Time  // sorted; when each worker has finished its work
	tally    *tally

	mu       sync.Mutex
	answered []*sceneCall  // Acquire has returned, and the scene has not acted on it yet
	wakeUp   chan struct{} // signals that answered has grown
}

type sceneCall struct {
	work       time.Duration
	outcome    Outcome
	workers    int
	start, end time.Time

	permit Permit
	err    error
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
		wakeUp: make(chan struct{}, 1),
	}
	t.Cleanup(s.finish)
	return s
}

// occupy returns when work that arrives now is done.
func (s *scene) occupy(work time.Duration, workers int) time.Time {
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

// call makes one call. The calls of a burst are a nanosecond apart, so that they have an order,
// and their waits in the limiter's queue run out at different instants.
func (s *scene) call() {
	if s.lastCall.Equal(time.Now()) {
		s.run(time.Nanosecond)
	}
	s.lastCall = time.Now()
	c := &sceneCall{work: time.Duration(s.shape(s.random) * float64(s.service)), outcome: s.outcome, workers: s.workers, start: time.Now()}
	go func() {
		c.permit, c.err = s.limit.Acquire(context.Background(), 1)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.answered = append(s.answered, c)
		select {
		case s.wakeUp <- struct{}{}:
		default:
		}
	}()
	s.startAnswered()
}

// run lets d pass. Use it instead of time.Sleep, during which no call would start or end.
func (s *scene) run(d time.Duration) {
	until := time.Now().Add(d)
	for {
		for len(s.running) > 0 && !s.running[0].end.After(time.Now()) {
			s.endFirst()
			s.startAnswered()
		}
		wait := time.Until(until)
		if wait <= 0 {
			return
		}
		if len(s.running) > 0 {
			wait = min(wait, time.Until(s.running[0].end))
		}
		select {
		case <-s.wakeUp:
		case <-time.After(wait):
		}
		s.startAnswered()
	}
}

// startAnswered waits for the limiter to settle, and gives the admitted calls to the workers in order of arrival.
func (s *scene) startAnswered() {
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	slices.SortFunc(s.answered, func(a, b *sceneCall) int { return a.start.Compare(b.start) })
	for _, c := range s.answered {
		if c.err != nil {
			s.tally.shed++
			continue
		}
		c.end = s.occupy(c.work, c.workers)
		i := sort.Search(len(s.running), func(i int) bool { return s.running[i].end.After(c.end) })
		s.running = slices.Insert(s.running, i, c)
	}
	s.answered = s.answered[:0]
	select {
	case <-s.wakeUp:
	default:
	}
}

// endFirst ends the running call that is due first.
func (s *scene) endFirst() {
	c := s.running[0]
	s.running = s.running[1:]
	c.permit.Release(c.outcome)
	s.tally.work += c.work
	s.tally.latencies = append(s.tally.latencies, time.Since(c.start))
}

// finish runs until every call has ended or been shed. A call is queued only behind a running one.
func (s *scene) finish() {
	for len(s.running) > 0 {
		s.run(time.Until(s.running[0].end))
	}
}

// offer makes Poisson arrivals for d, enough to keep that many workers busy.
func (s *scene) offer(busy float64, d time.Duration) *tally {
	for end := time.Now().Add(d); time.Now().Before(end); {
		s.call()
		s.run(time.Duration(s.random.ExpFloat64() * float64(s.service) / busy))
	}
	return s.take()
}

func (s *scene) take() *tally {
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
