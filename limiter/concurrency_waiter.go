package limiter

import (
	"context"
	"time"

	"github.com/grpcguard/grpcguard/limiter/internal/fairqueue"
)

// waitShare and timeoutShare divide MaxWait, and a waiter's own time, to give how long it
// lets an adaptive limit look for a bottleneck.
const waitShare, timeoutShare = 2, 4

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
	key := fairqueue.Key{Priority: int8(work.Priority.clamped()), Caller: work.Caller, Pool: work.Pool}
	r := request{key: key, caller: work.Caller, weight: work.Weight, arrived: c.now()}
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

// wait blocks until a waiter has its answer.
func (c *Concurrency) wait(ctx context.Context, w *waiter) (Permit, error) {
	if c.adaptive != nil && c.sleep(ctx, w, c.patience(w)) {
		c.endPatience(w)
	}
	if c.sleep(ctx, w, c.maxWait) {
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
