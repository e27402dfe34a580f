package limiter

import (
	"math"
	"time"
)

// DefaultMaxInFlight is a ceiling for an adaptive limit, for when the server's capacity is unknown.
// It is meant only to bound memory.
const DefaultMaxInFlight = 10_000

const (
	// startLimit is also the least load in flight that can look like a backlog.
	startLimit = 16
	// margin is the least ratio of two latencies that is not put down to chance.
	margin = 1.25
	// headroom is the latency, over the unloaded one, that keeps a bottleneck busy.
	headroom = 1.5
	// slowdown is the latency, over the unloaded one, that needs explaining.
	slowdown = 2
	// surge is the demand, over the usual throughput, that explains a rise in latency.
	surge = 2
	// stall is a slowdown so great that the round's end is not awaited.
	stall = 8
	// backlogRises is how many rises in latency show a backlog. One step up can straddle two rounds.
	backlogRises = 3
	// probeEvery is the number of rounds after which the unloaded latency is measured again.
	probeEvery = 16

	// A round takes callsPerNoise calls for each unit of noise, for an error of about 7%.
	minRound, maxRound, callsPerNoise = 16, 1000, 200
	// roundSpan caps a round at about this many latencies, so that a low limit can rise soon.
	roundSpan = 24
)

type phase int

const (
	// open has seen no bottleneck. The limit follows demand.
	open phase = iota
	// probing has cut the limit, to learn the latency of work that does not queue.
	probing
	// holding keeps latency at headroom times that.
	holding
)

// adaptive finds a limit from one fact: behind a bottleneck, latency rises and
// falls with the work in flight, and elsewhere it does not. Latencies are in seconds.
type adaptive struct {
	floor, ceiling int
	limit          int
	peak           int // the highest limit since the last probe
	phase          phase
	round          round
	streak         streak

	unloaded  float64 // 0 until it is measured
	latest    float64 // the last round's latency
	load      float64 // and its weight in flight
	suspect   float64 // while open, a raised latency that may be the new normal; or 0
	rises     int     // how many rises led to it
	expected  float64 // while a surge is probed, the latency that the cut should bring; or 0
	noise     float64
	usual     float64       // about the most weight a second that has ended lately, whether or not calls waited
	pace      float64       // about the most calls a second that have ended lately
	stretched time.Duration // when a stretch last doubled the limit
	due       int           // rounds until the next probe, or until the suspect is believed
}

func newAdaptive(floor, ceiling int) *adaptive {
	return &adaptive{
		floor: floor, ceiling: ceiling, limit: min(max(startLimit, floor), ceiling),
		round: round{id: 1, size: minRound},
	}
}

// record learns from a permit that is released.
func (a *adaptive) record(p *Permit, outcome Outcome, now time.Duration) {
	r, latency := &a.round, (now - p.start).Seconds()
	a.streak.end(p, outcome, a.goodTime(), now)
	switch {
	case p.round != r.id:
		return
	case outcome == Skipped, outcome == TimedOut && latency < a.unloaded/slowdown:
		r.drop(p) // An impatient caller says nothing about the server.
		return
	case outcome == TimedOut && latency >= a.unloaded, outcome == Late && a.unloaded > 0 && latency > slowdown*a.unloaded:
		r.timeouts++
	}
	r.end(p, latency)
}

// goodTime is the longest latency that shows no backlog.
func (a *adaptive) goodTime() float64 {
	if a.unloaded == 0 {
		return math.Inf(1)
	}
	return headroom * max(a.unloaded, a.suspect)
}

// swamped reports a surge in demand that has slowed every call and outruns the server.
// Healthy growth slows no call, and a slower dependency brings no more of them.
func (a *adaptive) swamped(held int, now time.Duration) bool {
	if a.phase != open || held < startLimit || !a.streak.slowerThan(a.goodTime(), now) {
		return false
	}
	offered, served := a.streak.rates(now)
	return offered > surge*max(a.usual, served)
}

// review sets the limit and starts a round, if there is a verdict.
func (a *adaptive) review(held, queued int, now time.Duration) {
	if a.swamped(held, now) {
		_, served := a.streak.rates(now)
		a.pace, a.load = max(served, a.usual), float64(held)
		a.latest = a.load / a.pace // what the newest call can expect
		// Noise blurs both factors, and too deep a cut would idle the server while a burst waits.
		a.expected = a.unloaded * (1 + min(a.noise, 1))
		a.begin(a.probe(a.pace*a.expected), queued, now)
		return
	}
	r := &a.round
	timedOut := r.timeouts*4 > r.size
	stalled := a.phase == open && a.unloaded > 0 && r.medianOver(stall*max(a.unloaded, a.suspect), now) && r.inFlight() >= startLimit
	if !timedOut && !stalled && !r.over(now) {
		return
	}
	latency, load := r.latency(now), r.inFlight()
	noise := r.noise(now)
	sure := 1 - 2*math.Sqrt(noise/float64(r.calls())) // discounts two standard errors
	if a.phase != open {
		a.streak = streak{began: now} // It was judged by an unloaded latency that may now change.
	}
	var limit float64
	switch {
	case timedOut:
		limit = a.probe(math.Floor(load / 2))
	case stalled:
		limit, latency = a.probe(load/stall), math.Inf(1)
	case a.phase == open:
		limit = a.watch(latency, load, sure)
	case a.phase == probing:
		limit = a.calibrate(latency, load, sure)
	default:
		limit = a.hold(latency, load, sure)
	}
	a.latest, a.load, a.expected = latency, load, 0
	if r.timeouts == 0 {
		if latency < a.unloaded*margin { // A backlog evens latencies out, and hides the noise.
			a.noise *= 0.8
		}
		a.noise = max(noise, a.noise)
	}
	if r.waited {
		a.pace = max(load/latency, a.pace*0.9)
	}
	a.usual = max(load/latency, a.usual*0.9)
	a.begin(limit, queued, now)
}

// begin starts a round under a new limit.
func (a *adaptive) begin(limit float64, queued int, now time.Duration) {
	before := a.limit
	a.limit = a.ceiling
	if limit < float64(a.ceiling) {
		a.limit = max(int(math.Round(limit)), a.floor)
	}
	next := round{id: a.round.id + 1, began: now, waited: queued > 0, size: min(max(int(callsPerNoise*a.noise), minRound), maxRound)}
	// The calls that fill new room run ahead of the backlog that they make.
	next.skip = min(max(a.limit-before, 0), queued)
	if a.phase != open {
		next.skip, next.size = max(a.limit-before, 0), max(min(next.size, roundSpan*a.limit), a.limit/2)
	}
	a.round = next
}

// watch looks for latency that keeps rising, as a backlog's does. A slower dependency raises it once.
func (a *adaptive) watch(latency, load, sure float64) float64 {
	switch {
	case a.unloaded == 0:
		a.unloaded = latency
	case load < startLimit, latency < headroom*a.unloaded:
		a.suspect, a.rises = 0, 0
		if load < startLimit || latency < a.unloaded {
			a.unloaded += (latency - a.unloaded) / 8
		}
	case sure*latency > headroom*max(a.unloaded, a.suspect):
		a.suspect, a.rises, a.due = latency, a.rises+1, probeEvery
	case a.rises > 0:
		if a.due--; a.due == 0 {
			a.unloaded, a.suspect, a.rises = a.suspect, 0, 0
		}
	}
	switch {
	case a.rises >= backlogRises, a.rises > 0 && a.round.waited && a.limit == a.ceiling:
		return a.probe(load * min(max(a.unloaded/latency, 1.0/stall), 0.5))
	case a.round.waited:
		return 2 * float64(a.limit)
	}
	return float64(a.limit)
}

func (a *adaptive) probe(limit float64) float64 {
	a.phase, a.suspect, a.rises = probing, 0, 0
	return min(limit, float64(a.limit))
}

// calibrate takes the latency of a probe for the unloaded one, unless a backlog seems to remain.
func (a *adaptive) calibrate(latency, load, sure float64) float64 {
	if a.expected > 0 && sure*latency > headroom*a.expected { // The surge brought slower work.
		a.phase, a.unloaded = open, latency
		return max(a.load, startLimit)
	}
	fall := latency / a.latest
	fellWithLoad := fall < 0.75 && fall < sure*1.2*load/a.load
	stillFalling := fall < 0.6 && latency > slowdown*a.unloaded
	if a.limit > a.floor && (fellWithLoad || stillFalling) {
		return a.probe(load / 2)
	}
	a.phase, a.due, a.peak = holding, probeEvery, 0
	if latency > headroom*a.unloaded || latency < a.unloaded/margin {
		a.due = 2 // A surprise is checked soon.
	}
	a.unloaded = latency
	if fall > 0.85 {
		return max(a.load, headroom*float64(a.limit)) // The cut bought nothing.
	}
	return headroom * float64(a.limit)
}

// hold applies Little's law: load/latency is the throughput, and that times the unloaded latency is the capacity.
func (a *adaptive) hold(latency, load, sure float64) float64 {
	if latency > a.unloaded*margin { // Below that the limit is still growing.
		a.due--
	}
	switch {
	case !a.round.waited && latency < slowdown*a.unloaded:
		a.phase = open
		return max(float64(a.limit), startLimit)
	case a.due <= 0, sure*latency > slowdown*a.unloaded:
		return a.probe(load / 2)
	case latency < a.unloaded/margin:
		a.unloaded, a.due = latency, min(a.due, 2)
	}
	a.peak = max(a.peak, a.limit)
	limit := float64(a.limit) * max(headroom*a.unloaded/latency, 0.75)
	if limit < 0.6*float64(a.peak) { // The work itself may have slowed, and then no cut would be enough.
		return a.probe(limit)
	}
	return limit
}
