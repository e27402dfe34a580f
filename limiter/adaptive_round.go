package limiter

import (
	"time"
)

// stragglerWait is the least time that a round waits for its last few calls.
const stragglerWait = 5 * time.Second

// A round follows consecutive calls from their admission to their end. Choosing
// them by when they end would favour the fast, and blame one limit for another's latency.
// Its times are seconds since it began.
type round struct {
	id     uint64
	began  time.Duration
	skip   int  // admissions to let pass first
	size   int  // calls to follow
	waited bool // whether any call found no room

	running, ended, timeouts int
	lastJoined               float64
	starts                   float64 // summed over the running calls
	sum, squares             float64 // of the ended calls' latencies
	load                     float64 // the weight in flight, summed over admissions
}

func (r *round) calls() int { return r.running + r.ended }

func (r *round) clock(now time.Duration) float64 { return (now - r.began).Seconds() }

// join returns the round's id if it follows the call, and otherwise 0.
func (r *round) join(held int, now time.Duration) uint64 {
	if r.skip > 0 {
		r.skip--
		return 0
	}
	if r.calls() >= r.size {
		return 0
	}
	r.running++
	r.lastJoined = r.clock(now)
	r.starts += r.lastJoined
	r.load += float64(held)
	return r.id
}

// drop forgets a call, so that another takes its place.
func (r *round) drop(p *Permit) {
	r.load -= r.inFlight()
	r.running--
	r.starts -= r.clock(p.start)
}

func (r *round) end(p *Permit, latency float64) {
	r.running--
	r.starts -= r.clock(p.start)
	r.ended++
	r.sum += latency
	r.squares += latency * latency
}

// over reports whether all calls have ended, but for a few such as long polls.
func (r *round) over(now time.Duration) bool {
	return r.calls() >= r.size && (r.running == 0 ||
		r.running <= r.ended && r.clock(now)-r.lastJoined > max(stragglerWait.Seconds(), 30*r.sum/float64(r.ended)))
}

// medianOver reports whether most calls are sure to take longer than latency.
func (r *round) medianOver(latency float64, now time.Duration) bool {
	return r.calls() >= r.size && r.running > r.ended && r.clock(now)-r.lastJoined > latency
}

// latency is the mean, with each running call at its age. It is never zero.
func (r *round) latency(now time.Duration) float64 {
	return max((r.sum+float64(r.running)*r.clock(now)-r.starts)/float64(r.calls()), 1e-9)
}

func (r *round) inFlight() float64 { return r.load / float64(r.calls()) }

// noise is the variance of the latencies over their squared mean, with the running calls at their mean age.
func (r *round) noise(now time.Duration) float64 {
	mean, squares := r.latency(now), r.squares
	if r.running > 0 {
		ages := float64(r.running)*r.clock(now) - r.starts
		squares += ages * ages / float64(r.running)
	}
	return max(squares/float64(r.calls())/(mean*mean)-1, 0)
}
