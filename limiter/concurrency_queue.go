package limiter

import "time"

const (
	// adaptiveShortWait is a wait too short to be worth a refusal, however quick the work.
	adaptiveShortWait = 10 * time.Millisecond
	// A queue that has not had to shed is served in order if it drains within standingWaits short waits,
	// and within MaxWait/standingShare. Callers who each wait for their last answer keep up such a queue.
	standingWaits, standingShare = 4, 5
	// overloadMemory is how long the queue stays short after it has last had to shed.
	overloadMemory = 10 * time.Second
)

func (c *Concurrency) enqueue(w *waiter) {
	if c.queue.Len() == 0 {
		if c.queuedFrom = w.arrived; w.arrived-c.queuedUntil > c.maxWait { // What comes after such a lull may be only a burst.
			c.overloadedUntil = 0
		}
	}
	w.place = c.queue.Push(w.key, w)
	c.queuedWeight += w.weight
}

// dispatch admits the waiters that fit, and sheds those that the queue can't keep.
func (c *Concurrency) dispatch(now time.Duration) {
	if c.queue.Len() == 0 {
		return
	}
	c.queuedUntil = now
	c.order(now)
	for c.queue.Len() > 0 && c.fits(c.queue.Next().Value.weight) {
		w := c.queue.Next().Value
		c.settle(w, c.grant(w.request, now), nil)
	}
	for c.queue.Len() > 0 {
		w := c.queue.Victim().Value
		// A caller who makes long calls gets its turns further apart, and needs a waiter ready for each.
		stale := now < c.overloadedUntil && c.proven() && now-w.arrived > max(c.shortWait(), w.place.LastHold())
		if !stale && c.queue.Len() <= c.maxQueue {
			return
		}
		c.evict(w, now)
	}
}

// order serves a long queue newest first. A burst drains as soon either way. If the load lasts,
// those who have waited are shed, and those who are served are served promptly.
func (c *Concurrency) order(now time.Duration) {
	if c.leastShortWait == 0 {
		return
	}
	long := c.shortWait()
	if now >= c.overloadedUntil {
		long = max(long, min(long*standingWaits, c.maxWait/standingShare))
	}
	if timeout := c.queue.Victim().Value.timeout; timeout > 0 { // In order, each would be served with too little time left.
		long = min(long, timeout/timeoutShare)
	}
	if c.queue.NewestFirst() {
		long -= long / 4 // so that the order does not change with every call
	}
	drain := float64(c.queuedWeight) * float64(c.flight.hold()) / float64(c.limit())
	c.queue.SetNewestFirst(drain > float64(long))
}

// shortWait is how long waiters are kept under lasting overload, when a long queue would only add latency.
func (c *Concurrency) shortWait() time.Duration { return max(c.flight.hold(), c.leastShortWait) }

// firm reports whether the limit may shed.
func (c *Concurrency) firm() bool {
	return c.adaptive == nil || c.adaptive.Firm() || c.limit() == c.ceiling
}

// proven reports whether the limit is known to be right, so that waiting longer would not help.
func (c *Concurrency) proven() bool { return c.adaptive == nil || c.adaptive.Proven() }

// stretch admits a waiter past a limit that is not firm, and reports whether it did.
func (c *Concurrency) stretch(w *waiter, now time.Duration) bool {
	if c.firm() || w.weight > c.ceiling-c.flight.weight {
		return false
	}
	c.settle(w, c.grant(w.request, now), nil)
	c.adaptive.Stretch()
	return true
}

// evict ends a wait that can't go on.
func (c *Concurrency) evict(w *waiter, now time.Duration) {
	if !c.stretch(w, now) {
		c.settle(w, Permit{}, c.shed(w.weight, c.queuedWeight-w.weight, now))
	}
}

// shed returns the refusal for work that has the given weight queued ahead of it.
func (c *Concurrency) shed(weight, ahead int, now time.Duration) error {
	c.noteOverload(now)
	return &OverloadedError{c.flight.hint(weight, ahead, c.limit(), now)}
}

// noteOverload is told of each waiter that leaves with no permit. That shortens the queue if it has
// stood for MaxWait, and keeps it short if it is already.
func (c *Concurrency) noteOverload(now time.Duration) {
	if c.leastShortWait > 0 && c.proven() && (now-c.queuedFrom >= c.maxWait || now < c.overloadedUntil) {
		c.overloadedUntil = now + overloadMemory
	}
}

func (c *Concurrency) settle(w *waiter, permit Permit, err error) {
	c.queue.Remove(w.place)
	c.queuedWeight -= w.weight
	w.place, w.permit, w.err = nil, permit, err
	close(w.settled)
}
