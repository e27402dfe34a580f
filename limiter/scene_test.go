package limiter

import (
	"cmp"
	"container/heap"
	"container/list"
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"
)

const typical = 20 * time.Millisecond

// A shape draws a service time whose mean is 1.
type shape func(*rand.Rand) float64

var shapes = map[string]shape{
	"constant":     func(*rand.Rand) float64 { return 1 },
	"exponential":  (*rand.Rand).ExpFloat64,
	"heavy-tailed": func(r *rand.Rand) float64 { return math.Exp(1.2*r.NormFloat64() - 0.72) },
	"mixed":        func(r *rand.Rand) float64 { return []float64{0.1, 9.1}[r.IntN(10)/9] },
}

// scene offers open-loop load to a dependency behind a limit, in simulated time.
//
// A scene plays out the same way every time. Goroutines that wake at one instant run in any order,
// and one swap changes all that the limit learns afterwards. So a scene has no goroutine for each
// call: it takes the steps of Concurrency.Admit itself, from one agenda. The race detector has
// nothing to find in that and slows it tenfold, so the tests that play scenes are built without it.
type scene struct {
	*agenda
	t          *testing.T
	limit      *Concurrency
	random     *rand.Rand
	dependency *dependency
	flows      []*flow
	waiting    int
}

// flow is one source of calls. A test may change it at any time.
type flow struct {
	Work
	service  time.Duration
	shape    string
	timeout  time.Duration // or 0 for none
	outlives bool          // Its handler runs on after the deadline.
	bypasses float64       // the share of its calls that are quick, and do not use the dependency
	oneOff   bool          // Each call has a caller of its own.
	replayed bool          // Its calls do no work.

	scene   *scene
	offers  int // counts the calls of offer, so that the arrivals of an earlier one stop
	waiters list.List
	tally
}

// tally counts what has become of a flow's calls.
type tally struct {
	shed, lost int
	work       time.Duration   // of the calls that were served
	held       time.Duration   // for which their handlers ran
	latencies  []time.Duration // of the calls that were served
}

func (y tally) calls() int      { return y.shed + y.lost + len(y.latencies) }
func (y tally) served() float64 { return float64(len(y.latencies)) / float64(y.calls()) }

func (y tally) p99() time.Duration {
	if len(y.latencies) == 0 {
		return math.MaxInt64
	}
	return slices.Sorted(slices.Values(y.latencies))[len(y.latencies)*99/100]
}

// goodput is the share of the workers' time, over d, that went to calls that were served.
func (y tally) goodput(workers int, d time.Duration) float64 {
	return float64(y.work) / float64(d) / float64(workers)
}

// play runs a test on a scene with an adaptive limit. There is no bottleneck if workers is 0.
func play(t *testing.T, name string, seed uint64, workers int, test func(*scene)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			a := &agenda{epoch: time.Now()}
			test(&scene{
				agenda: a, t: t, random: rand.New(rand.NewPCG(seed, 7)), dependency: &dependency{agenda: a, workers: workers},
				limit: must(NewConcurrency(DefaultMaxInFlight, ConcurrencyConfig{Adaptive: true})),
			})
		})
	})
}

// playSeeds plays a test with three seeds.
func playSeeds(t *testing.T, name string, workers int, test func(*scene)) {
	for seed := range uint64(3) {
		play(t, name+" seed "+strconv.FormatUint(seed, 10), seed, workers, test)
	}
}

// add gives the scene a flow, which makes no calls as yet.
func (s *scene) add(f flow) *flow {
	f.scene, f.shape = s, cmp.Or(f.shape, "constant")
	s.flows = append(s.flows, &f)
	return &f
}

// offer makes Poisson arrivals from now on, enough to keep that many workers busy.
func (f *flow) offer(busy float64) { f.offerRate(busy / f.service.Seconds()) }

func (f *flow) offerRate(perSecond float64) {
	f.offers++
	offer := f.offers
	var next func()
	next = func() {
		f.scene.after(time.Duration(f.scene.random.ExpFloat64()/perSecond*float64(time.Second)), func() {
			if f.offers == offer {
				f.call()
				next()
			}
		})
	}
	if perSecond > 0 {
		next()
	}
}

func (f *flow) burst(calls int) {
	for range calls {
		f.call()
	}
}

// take returns the tally, and starts it afresh.
func (f *flow) take() tally {
	y := f.tally
	f.tally = tally{}
	return y
}

// measure lets d pass, and returns the tally of that time alone.
func (f *flow) measure(d time.Duration) tally {
	f.take()
	f.scene.run(d)
	return f.take()
}

// unloadedP99 is the p99 of the flow's service time.
func (f *flow) unloadedP99() time.Duration {
	var y tally
	for range 10_000 {
		y.latencies = append(y.latencies, f.draw())
	}
	return y.p99()
}

func (f *flow) draw() time.Duration {
	return time.Duration(shapes[f.shape](f.scene.random) * float64(f.service))
}

func (f *flow) call() {
	s, work, deadline := f.scene, f.Work, time.Time{}
	if work.Weight = max(work.Weight, 1); f.oneOff {
		work.Caller = strconv.FormatUint(s.random.Uint64(), 36)
	}
	if f.timeout > 0 {
		deadline = time.Now().Add(f.timeout)
	}
	r := s.limit.newRequest(work, deadline)
	permit, w, _ := s.limit.arrive(r)
	if w == nil {
		f.start(r, permit)
		return
	}
	f.waiters.PushBack(w)
	s.waiting++
	s.collect()
	step := func(after time.Duration, do func()) {
		s.after(after, func() { do(); s.collect() })
	}
	if s.limit.adaptive != nil {
		step(s.limit.patience(w), func() { s.limit.endPatience(w) })
	}
	if r.timeout > 0 && r.timeout <= s.limit.maxWait {
		step(r.timeout, func() { s.limit.giveUp(w, context.DeadlineExceeded) })
	} else {
		step(s.limit.maxWait, func() { s.limit.giveUp(w, nil) })
	}
}

// collect acts on the waiters that have left the queue. Most leave from an end of their flow, so it looks inwards from both.
func (s *scene) collect() {
	for depth := 1; s.waiting > s.limit.queue.Len(); depth *= 8 {
		for _, f := range s.flows {
			for _, way := range [][2]func(*list.Element) *list.Element{
				{func(*list.Element) *list.Element { return f.waiters.Front() }, (*list.Element).Next},
				{func(*list.Element) *list.Element { return f.waiters.Back() }, (*list.Element).Prev},
			} {
				for e, left := way[0](nil), depth; e != nil && left > 0; left-- {
					at, w := e, e.Value.(*waiter)
					if e = way[1](e); w.place == nil {
						f.waiters.Remove(at)
						f.answered(w)
					}
				}
			}
		}
	}
}

// answered counts a caller who has left the queue as shed, since the limit is what kept it from running.
func (f *flow) answered(w *waiter) {
	if f.scene.waiting--; w.err != nil {
		f.shed++
		return
	}
	f.start(w.request, w.permit)
}

// start runs a call's handler.
func (f *flow) start(r request, permit Permit) {
	s, began, outlives, replayed := f.scene, f.scene.now(), f.outlives, f.replayed
	j := &job{work: f.draw()}
	end := func(outcome Outcome) {
		if j.ended {
			return
		}
		j.ended = true
		f.held += s.now() - began
		switch latency := s.limit.now() - r.arrived; {
		case replayed:
			outcome = Skipped
		case outcome == TimedOut:
			f.lost++
		case r.timeout > 0 && latency > r.timeout:
			f.lost, outcome = f.lost+1, Late
		default:
			f.work, f.latencies = f.work+j.work, append(f.latencies, latency)
		}
		permit.Release(outcome)
		s.collect()
	}
	j.done = func() { end(Ran) }
	if r.timeout > 0 && !outlives {
		s.after(r.arrived+r.timeout-s.limit.now(), func() { end(TimedOut) })
	}
	if s.random.Float64() < f.bypasses {
		j.work = 0
		s.after(f.service/100, j.done)
		return
	}
	s.dependency.submit(j)
}

// job is the work of one call.
type job struct {
	work  time.Duration
	done  func()
	ended bool // If the call has ended before a worker takes its job, the job is dropped.
}

// dependency serves jobs in order with a number of workers, or all at once if that is 0.
type dependency struct {
	*agenda
	workers, busy int
	jobs          []*job
}

func (d *dependency) submit(j *job) {
	d.jobs = append(d.jobs, j)
	d.serve()
}

func (d *dependency) serve() {
	for len(d.jobs) > 0 && (d.workers == 0 || d.busy < d.workers) {
		j := d.jobs[0]
		if d.jobs = d.jobs[1:]; j.ended {
			continue
		}
		d.busy++
		d.after(j.work, func() {
			d.busy--
			d.serve()
			j.done()
		})
	}
}

// agenda is a heap of what is to happen, in order of time and then of planning.
type agenda struct {
	epoch   time.Time
	events  []event
	planned int
}

type event struct {
	at     time.Duration
	number int
	do     func()
}

func (a *agenda) Len() int      { return len(a.events) }
func (a *agenda) Swap(i, j int) { a.events[i], a.events[j] = a.events[j], a.events[i] }
func (a *agenda) Push(e any)    { a.events = append(a.events, e.(event)) }

func (a *agenda) Less(i, j int) bool {
	x, y := &a.events[i], &a.events[j]
	return x.at < y.at || x.at == y.at && x.number < y.number
}

func (a *agenda) Pop() any {
	a.events = a.events[:len(a.events)-1]
	return nil
}

func (a *agenda) now() time.Duration { return time.Since(a.epoch) }

func (a *agenda) after(d time.Duration, do func()) {
	a.planned++
	heap.Push(a, event{a.now() + max(d, 0), a.planned, do})
}

// run lets d pass. Use it instead of time.Sleep, during which nothing would happen.
func (a *agenda) run(d time.Duration) {
	until := a.now() + d
	for len(a.events) > 0 && a.events[0].at <= until {
		e := a.events[0]
		heap.Pop(a)
		time.Sleep(e.at - a.now())
		e.do()
	}
	time.Sleep(until - a.now())
}
