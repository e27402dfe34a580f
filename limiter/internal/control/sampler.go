package control

import (
	"slices"
	"time"
)

const (
	// A round follows callsPerNoise calls for each unit of noise, for an error of about 7%.
	minRound, maxRound, callsPerNoise = 16, 3000, 200
	// roundSpan caps a round under a firm limit at about this many latencies, so that a low limit can rise soon.
	roundSpan = 24
	// testSpan and maxTestRound are all the precision that a test waits for, since it may be shedding for nothing.
	testSpan, maxTestRound = 4, 200
	// noiseMemory is how much of the estimate of noise is left after a round that had less.
	noiseMemory = 0.8
	// lull is how long a firm limit lasts after a call has last met it, beyond the time that calls take.
	lull = 5 * time.Second
)

// Sampler follows calls in rounds, and gives each round's Sample to its Controller. A round follows
// consecutive calls from their admission to their end. Choosing them by when they end would favour
// the fast, and blame one load for another's latency. Instants are durations since any one epoch.
type Sampler struct {
	*Controller
	// rounds is never empty, and only the last takes in calls. There are several only while the
	// load rises fast: each began when the load was twice that of the one before.
	rounds            []*round
	inFlight, running int // the weight in flight, and the calls that make it up
	offered, served   int // the weight that has ever arrived, and that has ended in time
	noise             float64
	waitedAt, movedAt time.Duration // when a call last waited, and when one last started or ended
}

// NewSampler returns a Sampler that feeds c.
func NewSampler(c *Controller) *Sampler {
	p := &Sampler{Controller: c}
	p.begin(0)
	return p
}

// Ending says how a call ended.
type Ending struct {
	Weight  int
	Latency time.Duration
	// Skipped is set if the call did no work, and Lost if its deadline has passed.
	Skipped, Lost bool
}

// Arrive notes a call that asks to run, and whether it has to wait.
func (p *Sampler) Arrive(weight int, waits bool, now time.Duration) {
	// Evidence goes stale if no call meets the limit, or if those that fill it hang.
	if p.Firm() && (now-min(p.waitedAt, p.movedAt)-lull).Seconds() > p.previous.Slowest {
		p.open(p.limit)
	}
	for _, r := range p.rounds {
		r.mark(p.offered, now)
		r.waited = r.waited || waits
	}
	if p.offered += weight; waits {
		p.waitedAt = now
		p.review(now)
	}
}

// Stretch raises a limit that is not firm, since a call that could wait no longer has been admitted past it.
func (p *Sampler) Stretch() { p.open(p.inFlight) }

// Start notes a call that is admitted.
func (p *Sampler) Start(class Class, weight int, now time.Duration) Ticket {
	p.inFlight, p.running, p.movedAt = p.inFlight+weight, p.running+1, now
	r := p.newest()
	if p.phase == watching && r.calls >= minRound && p.running >= max(growth*r.firstRunning, minRound) {
		r.full = true
		r = p.begin(now)
	}
	if r.calls == 0 {
		r.firstRunning = p.running
	}
	if r.full = r.full || r.calls >= p.size(r); r.full {
		return Ticket{}
	}
	t := r.join(class, p.inFlight, now)
	r.full = r.calls >= p.size(r)
	return t
}

// size is how many calls a round follows. Work may end in waves, so it takes in at least as many as were running.
func (p *Sampler) size(r *round) int {
	precise := min(int(callsPerNoise*p.noise), maxRound)
	fit := int(min(float64(p.limit)*float64(p.running)/float64(p.inFlight), maxRound)) // the calls that the limit holds
	switch {
	case p.Proven():
		precise = max(min(precise, roundSpan*fit), min(2*fit, maxRound))
	case p.phase == trying && p.previous.Slowest <= briefCall:
		precise = min(precise, testSpan*fit, maxTestRound)
	case p.phase == trying, r.waited: // Calls are waiting for the verdict.
		precise = 0
	}
	return max(precise, r.firstRunning, minRound)
}

// End notes a call that has ended.
func (p *Sampler) End(t Ticket, e Ending, now time.Duration) {
	p.inFlight, p.running, p.movedAt = p.inFlight-e.Weight, p.running-1, now
	if e.Skipped {
		p.offered -= e.Weight
	} else if !e.Lost {
		p.served += e.Weight
	}
	if t.round != nil {
		t.round.end(t, e)
	}
	p.review(now)
}

func (p *Sampler) newest() *round { return p.rounds[len(p.rounds)-1] }

func (p *Sampler) begin(now time.Duration) *round {
	p.rounds = append(p.rounds, &round{began: now, offered: p.offered, served: p.served, classes: map[Class]*group{}})
	return p.newest()
}

// review gives the controller a sample of the oldest round, if there is news of it.
func (p *Sampler) review(now time.Duration) {
	for len(p.rounds) > 1 && !p.rounds[0].full { // Too many of its calls were skipped, and it can take in no more.
		p.rounds = slices.Delete(p.rounds, 0, 1)
	}
	r := p.rounds[0]
	if !r.hasNews(now) || !r.full && p.phase != trying { // Only a test, which may be shedding for nothing, is in such a hurry.
		return
	}
	s, wasFirm := r.sample(p.offered, p.served, p.previous.Slowest, now), p.Firm()
	overtaken := len(p.rounds) > 1 && p.rounds[1].full && p.rounds[1].running == 0
	s.InFlight, s.Partial = p.inFlight, s.Partial && !overtaken
	if p.Update(s); p.Firm() && !wasFirm {
		p.waitedAt, p.movedAt = now, now
	}
	if s.Partial {
		return
	}
	p.noise = max(s.noise(), noiseMemory*p.noise)
	if p.rounds = slices.Delete(p.rounds, 0, 1); len(p.rounds) == 0 || p.phase != watching {
		p.rounds = nil // Any that are left measure a limit that is gone.
		p.begin(now)
	}
}
