package limiter

import "time"

// Permit is the right to run one piece of work, from [Concurrency.Acquire] until [Permit.Release].
// Do not copy one that is still held, since each copy could be released.
type Permit struct {
	from   *Concurrency
	weight int
	start  time.Duration
	round  uint64 // the adaptive limit's round that follows it, or 0
}

// Outcome tells [Permit.Release] how the work ended, so that the limit can learn from its latency.
type Outcome int

const (
	// Ran means that the work ran, whether or not it succeeded.
	Ran Outcome = iota
	// Skipped means that the work did not run, so the time that the permit was held says nothing about load.
	Skipped
	// TimedOut means that a deadline cut the work short. An adaptive limit takes
	// it for overload, unless the work had less time than it usually needs.
	TimedOut
	// Late means that the work ran to its end after its caller's deadline. An
	// adaptive limit takes it for overload only if it was much slower than usual.
	Late
)

// Held reports whether the permit has been granted and not yet released.
func (p *Permit) Held() bool { return p.from != nil }

// Release gives the permit back, and says how the work ended. It does nothing if the permit is not held.
func (p *Permit) Release(outcome Outcome) {
	c := p.from
	if c == nil {
		return
	}
	p.from = nil
	now := time.Since(c.epoch)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.release(p, outcome, now)
	c.wake(now)
}

func (c *Concurrency) release(p *Permit, outcome Outcome, now time.Duration) {
	if outcome != Skipped {
		c.observe(now - p.start)
	}
	c.held -= p.weight
	if c.adaptive != nil {
		c.adaptive.record(p, outcome, now)
		c.adaptive.review(c.held, c.queue.Len(), now)
	}
}

// observe learns from the time that one piece of work took.
func (c *Concurrency) observe(hold time.Duration) {
	if c.meanHold < 0 {
		c.meanHold = hold
	}
	c.meanHold += (hold - c.meanHold) / holdSamples
}
