package limiter

import (
	"container/list"
	"context"
	"math"
	"time"
)

// admissionsPerShed is how many admissions cancel one refusal: the queue stays
// short while more than a fifth of the calls are shed.
const admissionsPerShed = 4

// arrive tells an adaptive limit of demand.
func (c *Concurrency) arrive(weight int, now time.Duration) {
	c.adaptive.streak.offered += weight
	if now-c.pressed > c.maxWait && c.queue.Len() == 0 && c.fits(weight) {
		c.pressure = 0 // Light load would take long to cancel it, and the next burst would pay.
	}
	if c.queue.Len() == 0 && c.fits(weight) {
		return
	}
	c.adaptive.round.waited = true
	if c.queue.Len() >= c.maxQueue {
		c.stretch(weight, now)
	}
}

// queueRoom is how many callers may wait. Under an adaptive limit a burst may queue
// if it can drain within MaxWait. Lasting overload gets a short queue, since a long one would only add latency.
// A surge keeps the whole queue until a probe confirms the bottleneck.
func (c *Concurrency) queueRoom(now time.Duration) int {
	a := c.adaptive
	if a == nil || a.phase == open && a.limit < a.ceiling || a.expected > 0 {
		return c.maxQueue
	}
	room := float64(a.shortQueue())
	if c.pressure == 0 && (c.queue.Len() == 0 || now-c.queuedAt < c.maxWait) {
		if a.pace == 0 {
			return c.maxQueue
		}
		room = max(room, headroom*a.pace*c.maxWait.Seconds())
	}
	return int(min(room, float64(c.maxQueue), math.MaxInt32))
}

// shortQueue is enough waiters to keep a bottleneck busy.
func (a *adaptive) shortQueue() int { return max(a.limit/4, 1) }

// next is the waiter whose turn it is. A long queue at a known bottleneck is served newest first: a burst
// drains as soon either way, and if the load lasts, those who waited are shed and those served are served promptly.
// Lighter work never passes the oldest waiter.
func (c *Concurrency) next() *list.Element {
	oldest, newest := c.queue.Front(), c.queue.Back()
	if a := c.adaptive; a != nil && a.phase != open && c.queue.Len() > a.shortQueue() &&
		newest.Value.(*waiter).weight >= oldest.Value.(*waiter).weight {
		return newest
	}
	return oldest
}

// press notes a refusal, and sheds the waiters that the shorter queue has no room for.
func (c *Concurrency) press(now time.Duration) {
	c.pressed = now
	c.pressure = min(c.pressure+admissionsPerShed, admissionsPerShed*(min(c.limit(), DefaultMaxInFlight)+startLimit))
	for room := max(c.queueRoom(now), 0); c.queue.Len() > room; {
		close(c.queue.Remove(c.queue.Front()).(*waiter).woken)
	}
}

// stretch raises an open limit by extra without waiting for a round, since a burst of slow work
// outlasts the queue before any of it ends. It holds back as the signs of a backlog gather.
func (c *Concurrency) stretch(extra int, now time.Duration) {
	a := c.adaptive
	a.review(c.held, c.queue.Len(), now)
	standing := c.queue.Len() > 0 && c.queuedAt < a.round.began
	slower := a.unloaded > 0 && a.round.calls() >= minRound && a.round.latency(now) > headroom*a.unloaded
	switch {
	case a.phase != open, standing && a.rises > 0:
		extra = 0
	case !slower && (!standing || a.latest < margin*a.unloaded):
	case now-a.stretched < max(c.maxWait/2, c.meanHold):
		extra = 0
	default:
		extra, a.stretched = a.limit, now
	}
	a.limit += min(extra, a.ceiling-a.limit)
	c.wake(now)
}

// patience is how long a waiter gives the rounds to find room, before it stretches the limit.
func (c *Concurrency) patience(ctx context.Context) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return min(c.maxWait, time.Until(deadline)) / 2
	}
	return c.maxWait / 2
}
