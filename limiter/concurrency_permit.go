package limiter

import (
	"math/bits"
	"time"

	"github.com/grpcguard/grpcguard/limiter/internal/control"
	"github.com/grpcguard/grpcguard/limiter/internal/fairqueue"
)

// Permit is the right to run one piece of work, from [Concurrency.Admit] until [Permit.Release].
// Do not copy one that is still held, since each copy could be released.
type Permit struct {
	from         *Concurrency
	flow         *fairqueue.Flow[*waiter]
	weight       int
	since, start time.Duration // when its work began to wait, and to run
	waited       time.Duration
	ticket       control.Ticket
}

// Outcome tells [Permit.Release] how the work ended, so that the limit can learn from its latency.
type Outcome int

const (
	// Ran means that the work ran, whether or not it succeeded.
	Ran Outcome = iota
	// Skipped means that the work did not run, so the time that the permit was held says nothing about load.
	Skipped
	// TimedOut means that a deadline cut the work short. An adaptive limit takes it for a sign
	// of overload only if such work ended in time while the load was lower.
	TimedOut
	// Late means that the work ran to its end after its caller's deadline. It counts
	// like TimedOut, but its latency is the work's own.
	Late
)

// Held reports whether the permit has been granted and not yet released.
func (p *Permit) Held() bool { return p.from != nil }

// Waited returns how long the work queued for the permit. It is 0 if there was room at once.
func (p *Permit) Waited() time.Duration { return p.waited }

// Release gives the permit back, and says how the work ended. It does nothing if the permit is not held.
func (p *Permit) Release(outcome Outcome) {
	c := p.from
	if c == nil {
		return
	}
	p.from = nil
	now := c.now()
	c.mu.Lock()
	defer c.mu.Unlock()
	held := now - p.start
	c.flight.end(p.weight, held, outcome != Skipped)
	c.queue.Free(p.flow, p.weight, held)
	if c.adaptive != nil {
		if outcome == TimedOut { // It ran only for what our queue had left, so counting that alone would make a cut seem to speed it up.
			held = now - p.since
		}
		ending := control.Ending{Weight: p.weight, Latency: held, Skipped: outcome == Skipped, Lost: outcome == TimedOut || outcome == Late}
		c.adaptive.End(p.ticket, ending, now)
	}
	c.dispatch(now)
}

func (c *Concurrency) grant(r request, now time.Duration) Permit {
	c.flight.start(r.weight, now)
	flow, regular := c.queue.Hold(r.key, r.weight)
	p := Permit{from: c, flow: flow, weight: r.weight, since: r.since, start: now, waited: max(now-r.arrived, 0)}
	if c.adaptive != nil {
		class := control.Class{Priority: r.key.Priority, TimeoutBits: int8(bits.Len64(uint64(r.timeout)))}
		if regular {
			class.Caller = r.caller
		}
		p.ticket = c.adaptive.Start(class, r.weight, now)
	}
	return p
}
