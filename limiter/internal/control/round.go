package control

import "time"

const (
	// straggler is the age, in mean latencies of their class, at which a round stops waiting for calls such as long polls.
	straggler = 30
	// leastHang is the age, in seconds, from which a call may be taken to hang, though none in its class has ended.
	leastHang = 5
	// lookAgain is by how much a round must age between two partial samples.
	lookAgain = 1.1
)

// round is some consecutive calls. Its times are seconds since it began.
type round struct {
	began           time.Duration
	offered, served int // the Sampler's counts at that time
	classes         map[Class]*group

	calls, running int
	full           bool // It takes in no more calls.
	waited         bool
	firstRunning   int     // the calls in flight at its first admission
	loads          float64 // the weight in flight, summed over its admissions
	lastJoined     float64
	slowest        float64
	nextLook       float64
	// marks are the count of arrivals at two times. The first parts the round into early and late: see mark.
	marks [2]mark
}

type mark struct {
	at      float64
	offered int
}

// mark notes the Sampler's count of arrivals whenever the round has doubled in age.
func (r *round) mark(offered int, now time.Duration) {
	if age := r.clock(now); age > 2*r.marks[1].at {
		r.marks = [2]mark{r.marks[1], {age, offered - r.offered}}
	}
}

// group is the calls of one class in one round.
type group struct {
	class   Class
	ended   Tally
	running Tally // It sums the times at which they began, in the place of latencies.
}

// Ticket stands for a call from [Sampler.Start] to [Sampler.End].
type Ticket struct {
	round *round
	group *group
	start float64
	load  int
}

func (r *round) clock(now time.Duration) float64 { return (now - r.began).Seconds() }

func (r *round) join(class Class, inFlight int, now time.Duration) Ticket {
	g := r.classes[class]
	if g == nil {
		g = &group{class: class}
		r.classes[class] = g
	}
	start := r.clock(now)
	g.running = g.running.plus(Tally{Calls: 1, Sum: start, Squares: start * start})
	r.calls, r.running, r.loads, r.lastJoined = r.calls+1, r.running+1, r.loads+float64(inFlight), start
	return Ticket{r, g, start, inFlight}
}

func (r *round) end(t Ticket, e Ending) {
	g, latency := t.group, e.Latency.Seconds()
	r.running, r.slowest = r.running-1, max(r.slowest, latency)
	g.running = g.running.plus(Tally{Calls: -1, Sum: -t.start, Squares: -t.start * t.start})
	switch {
	case e.Skipped:
		r.calls, r.loads = r.calls-1, r.loads-float64(t.load)
		r.full = r.full && r.calls >= minRound
		if g.running.Calls+g.ended.Calls == 0 {
			delete(r.classes, g.class)
		}
	case e.Lost:
		g.ended = g.ended.plus(Tally{Calls: 1, Lost: 1, Sum: latency, Squares: latency * latency})
	default:
		g.ended = g.ended.plus(Tally{Calls: 1, Useful: 1, Sum: latency, Squares: latency * latency})
	}
}

// hasNews reports whether the round is over, or has aged enough for another look.
func (r *round) hasNews(now time.Duration) bool {
	return r.full && r.running == 0 || r.calls >= minRound/2 && r.clock(now) > r.nextLook
}

// sample sums up the round, given the Sampler's counts and the slowest call of an earlier round.
// The calls that are running count with their ages.
func (r *round) sample(offered, served int, wasSlowest float64, now time.Duration) Sample {
	age := max(r.clock(now), instant)
	r.nextLook = lookAgain * age
	s := Sample{
		Classes: make(map[Class]Tally, len(r.classes)), Load: r.loads / float64(r.calls), Waited: r.waited,
		Served: float64(served-r.served) / age, Slowest: r.slowest, At: now.Seconds(), Partial: !r.full,
	}
	youngest := age - r.lastJoined
	if r.running > 0 {
		s.Slowest = max(s.Slowest, youngest)
	}
	if early := r.marks[0]; early.at > 0 {
		s.Offered = min(float64(early.offered)/early.at, float64(offered-r.offered-early.offered)/(age-early.at))
	}
	hang := r.slowest > 0 && youngest > max(straggler*max(r.slowest, wasSlowest), leastHang)
	for class, g := range r.classes {
		n, starts, squares := g.running.Calls, g.running.Sum, g.running.Squares
		all := g.ended.plus(Tally{Calls: n, Sum: n*age - starts, Squares: n*age*age - 2*age*starts + squares})
		s.Classes[class] = all
		s.Partial = s.Partial || n > 0 && youngest <= straggler*all.mean() && !hang
	}
	return s
}
