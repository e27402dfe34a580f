package limiter

import (
	"context"
	"time"

	"github.com/grpcguard/grpcguard/limiter/internal/fairqueue"
)

const (
	// adaptiveShortWait is a wait too short to be worth a refusal, however quick the work.
	adaptiveShortWait = 10 * time.Millisecond
	// standingWaits is how many short waits long a queue may be and still be served in order, if it has
	// not had to shed and drains in that share of MaxWait. Callers who each wait for their last answer keep up such a queue, and need not be shed.
	standingWaits, standingShare = 4, 5
	// overloadMemory is how long the queue stays short after it has last had to shed.
	overloadMemory = 10 * time.Second
	// waitShare and timeoutShare are the parts of MaxWait, and of its own time, for which a
	// waiter lets an adaptive limit look for a bottleneck.
	waitShare, timeoutShare = 2, 4
)

// request is a piece of work that asks for a permit. Its instants count from the limiter's epoch.
type request struct {
	key     fairqueue.Key
	caller  string
	weight  int
	arrived time.Duration
	since   time.Duration // when it began to wait, here or elsewhere
	timeout time.Duration // the time from then until its deadline, or 0 if it has none
}

func (c *Concurrency) newRequest(work Work, deadline time.Time) request {
	r := request{key: fairqueue.Key{Priority: int8(work.Priority.clamped()), Caller: work.Caller, Pool: work.Pool}, caller: work.Caller, weight: work.Weight, arrived: c.now()}
	if r.since = r.arrived; !work.Since.IsZero() {
		r.since = work.Since.Sub(c.epoch)
	}
	if !deadline.IsZero() {
		r.timeout = max(deadline.Sub(c.epoch.Add(r.since)), 1)
	}
	return r
}

// waiter is a request in the queue. Once settled is closed, it has left with a permit or an error.
type waiter struct {
	request
	place   *fairqueue.Entry[*waiter] // nil once it has left
	settled chan struct{}
	permit  Permit
	err     error
}

func (c *Concurrency) enqueue(w *waiter) {
	if c.queue.Len() == 0 {
		if c.queuedFrom = w.arrived; w.arrived-c.queuedUntil > c.maxWait { // What comes after such a lull may be only a burst.
			c.overloadedUntil = 0
		}
	}
	w.place = c.queue.Push(w.key, w)
	c.queuedWeight += w.weight
}

// wait blocks until a waiter has its answer.
func (c *Concurrency) wait(ctx context.Context, w *waiter) (Permit, error) {
	if c.adaptive != nil && c.sleep(ctx, w, c.patience(w)) {
		c.endPatience(w)
	}
	if c.sleep(ctx, w, c.maxWait) || ctx.Err() != nil {
		c.giveUp(w, ctx.Err())
	}
	if err := ctx.Err(); err != nil { // It may have ended just as a permit came.
		c.giveUp(w, err)
		w.permit.Release(Skipped)
		return Permit{}, err
	}
	return w.permit, w.err
}

// patience is how long a waiter is held back without evidence of a bottleneck.
func (c *Concurrency) patience(w *waiter) time.Duration {
	if w.timeout > 0 {
		return min(c.maxWait/waitShare, w.timeout/timeoutShare)
	}
	return c.maxWait / waitShare
}

// sleep reports whether the waiter has come to wait for d in all, with no answer.
func (c *Concurrency) sleep(ctx context.Context, w *waiter, d time.Duration) bool {
	select {
	case <-w.settled: // A refusal needs no timer.
		return false
	default:
	}
	select {
	case <-w.settled:
	case <-ctx.Done():
	case <-time.After(d - (c.now() - w.since)):
		return true
	}
	return false
}

// endPatience admits a waiter whose patience has run out, unless the limit is firm.
func (c *Concurrency) endPatience(w *waiter) {
	now := c.now()
	c.mu.Lock()
	defer c.mu.Unlock()
	if w.place != nil && c.stretch(w, now) {
		c.dispatch(now)
	}
}

// giveUp settles a waiter that has waited for MaxWait, or whose caller has left for the given reason.
func (c *Concurrency) giveUp(w *waiter, left error) {
	now := c.now()
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case w.place == nil:
		return
	case left == nil:
		c.evict(w, now)
	default:
		c.noteOverload(now)
		c.settle(w, Permit{}, left)
	}
	c.dispatch(now) // Those behind it may fit.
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
