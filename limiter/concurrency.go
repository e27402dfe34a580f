package limiter

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/grpcguard/grpcguard/internal/setting"
	"github.com/grpcguard/grpcguard/limiter/internal/turns"
)

const (
	defaultMaxWait = time.Second
	queuePerPermit = 4

	// maxShedHint is how far ahead shed callers are given turns. Unlike a refill,
	// free capacity is only a forecast.
	maxShedHint = 5 * time.Second
	// assumedHold stands in for the time that work takes until some has finished.
	assumedHold = 100 * time.Millisecond
	// holdSamples is roughly how many recent permits the mean hold time covers.
	holdSamples = 8
)

// ErrClosed is returned by [Concurrency.Acquire] after [Concurrency.Close].
var ErrClosed = errors.New("limiter: closed")

// OverloadedError reports work that was shed: the queue was full, or the wait too long.
type OverloadedError struct {
	// RetryAfter is when to come back. Callers that are shed together get
	// different times, spaced by the pace at which work has been finishing.
	RetryAfter time.Duration
}

func (e *OverloadedError) Error() string {
	return fmt.Sprintf("limiter: overloaded; retry after %v", e.RetryAfter)
}

// ConcurrencyConfig configures [NewConcurrency].
type ConcurrencyConfig struct {
	// MaxQueue is how many callers may wait for a permit. Negative means none. Once an adaptive
	// limit has found a bottleneck, it queues only what can be served within MaxWait.
	// Default: four times the limit given to NewConcurrency.
	MaxQueue int
	// MaxWait is how long one may wait before it is shed. Default: 1 s.
	MaxWait time.Duration
	// Adaptive finds the limit from the latency of the work. The limit given to
	// NewConcurrency is then its ceiling, such as [DefaultMaxInFlight].
	Adaptive bool
	// MinInFlight is the least that an adaptive limit falls to. Default: 1.
	MinInFlight int
}

// Concurrency caps the work in flight. It is a weighted semaphore with a bounded queue, and it
// refuses (sheds) the work that it can't admit soon. Create one with [NewConcurrency].
//
// Waiters are served in order of arrival, so light work never starves heavy work. The exception is
// a long queue under an adaptive limit that has found a bottleneck, which is served newest first.
// The package comment says how the adaptive limit works.
type Concurrency struct {
	ceiling  int
	maxQueue int
	maxWait  time.Duration
	epoch    time.Time // the instants below count from it

	mu         sync.Mutex
	adaptive   *adaptive     // nil if the limit is fixed
	pressure   int           // positive while an adaptive limit sheds steadily
	pressed    time.Duration // when it last did
	held       int
	queue      list.List // of *waiter
	everQueued int
	queuedAt   time.Duration // when the queue was last empty
	closed     bool
	meanHold   time.Duration // negative until some work has finished
	admitted   time.Duration // when the last permit was granted
	promised   time.Duration // the last turn given to a shed caller
}

type waiter struct {
	weight int
	ahead  int // the weight that had ever queued before it; only differences count
	// woken closes when the waiter leaves the queue by another's hand, with a
	// permit or, if it is shed, without one.
	woken  chan struct{}
	permit Permit
}

// sleep reports whether all of d passed.
func (w *waiter) sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-w.woken:
	case <-ctx.Done():
	case <-time.After(d):
		return true
	}
	return false
}

// NewConcurrency returns a limiter that lets work of total weight limit run at once.
func NewConcurrency(limit int, cfg ConcurrencyConfig) (*Concurrency, error) {
	if limit < 1 {
		return nil, fmt.Errorf("limiter: the concurrency limit must be positive, not %d", limit)
	}
	if err := setting.Default("MaxWait", &cfg.MaxWait, defaultMaxWait); err != nil {
		return nil, fmt.Errorf("limiter: %w", err)
	}
	var finder *adaptive
	switch {
	case cfg.MinInFlight < 0 || cfg.MinInFlight > limit:
		return nil, fmt.Errorf("limiter: MinInFlight must be from 1 to the ceiling (%d), not %d", limit, cfg.MinInFlight)
	case cfg.Adaptive:
		finder = newAdaptive(max(cfg.MinInFlight, 1), limit)
	case cfg.MinInFlight != 0:
		return nil, errors.New("limiter: MinInFlight has no effect without Adaptive")
	}
	return &Concurrency{
		ceiling:  limit,
		adaptive: finder,
		maxQueue: cmp.Or(cfg.MaxQueue, min(limit, math.MaxInt/queuePerPermit)*queuePerPermit),
		maxWait:  cfg.MaxWait,
		epoch:    time.Now(),
		meanHold: -1,
	}, nil
}

// Acquire returns a permit, which the caller must release, after queueing if it
// must. Its error is an [*OverloadedError], the error of ctx, [ErrClosed],
// [ErrInvalidCost] or [ErrNeverFits]. A caller whose ctx has ended gets no permit.
func (c *Concurrency) Acquire(ctx context.Context, weight int) (Permit, error) {
	if err := cmp.Or(checkCost(weight, c.ceiling), ctx.Err()); err != nil {
		return Permit{}, err
	}
	now := time.Since(c.epoch)
	c.mu.Lock()
	if c.adaptive != nil && !c.closed {
		c.arrive(weight, now)
	}
	switch {
	case c.closed:
		c.mu.Unlock()
		return Permit{}, ErrClosed
	case c.queue.Len() == 0 && c.fits(weight):
		defer c.mu.Unlock()
		return c.grant(weight, now), nil
	case c.queue.Len() >= c.queueRoom(now):
		defer c.mu.Unlock()
		return Permit{}, c.shed(weight, now)
	}
	if c.queue.Len() == 0 {
		c.queuedAt = now
	}
	w := &waiter{weight: weight, ahead: c.everQueued, woken: make(chan struct{})}
	c.everQueued += weight
	place := c.queue.PushBack(w)
	c.mu.Unlock()
	return c.wait(ctx, w, place)
}

func (c *Concurrency) wait(ctx context.Context, w *waiter, place *list.Element) (Permit, error) {
	if c.adaptive == nil {
		w.sleep(ctx, c.maxWait)
	} else if patience := c.patience(ctx); w.sleep(ctx, patience) {
		c.mu.Lock()
		if front := c.queue.Front(); front != nil && !w.permit.Held() && w.ahead-front.Value.(*waiter).ahead >= 0 { // It is still queued.
			// Some of those ahead may have left. Its own weight counts twice, so that the queue catches up.
			ahead := min(w.ahead-front.Value.(*waiter).ahead, (c.queue.Len()-1)*w.weight)
			c.stretch(ahead+2*w.weight, time.Since(c.epoch))
		}
		c.mu.Unlock()
		w.sleep(ctx, c.maxWait-patience)
	}

	// Several of those can happen at once, so the outcome is settled under the lock.
	now, ended := time.Since(c.epoch), ctx.Err()
	c.mu.Lock()
	defer c.mu.Unlock()
	granted := w.permit.Held()
	if granted && ended == nil {
		return w.permit, nil
	}
	if granted {
		c.release(&w.permit, Skipped, now)
	}
	c.queue.Remove(place) // does nothing if it has left already
	c.wake(now)           // those behind it may fit
	switch {
	case ended != nil:
		return Permit{}, ended
	case c.closed:
		return Permit{}, ErrClosed
	}
	return Permit{}, c.shed(w.weight, now)
}

// Close makes the queued and all later calls of Acquire return [ErrClosed]. Permits that are
// already held stay valid.
func (c *Concurrency) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	for c.queue.Len() > 0 {
		close(c.queue.Remove(c.queue.Front()).(*waiter).woken)
	}
}

// Load returns the weight that is running and the number of callers that wait.
func (c *Concurrency) Load() (inFlight, queued int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.held, c.queue.Len()
}

// Limit returns the total weight that may run at once. An adaptive limit changes over time.
func (c *Concurrency) Limit() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.limit()
}

func (c *Concurrency) limit() int {
	if c.adaptive != nil {
		return c.adaptive.limit
	}
	return c.ceiling
}

// fits lets work that is heavier than an adaptive limit run alone.
func (c *Concurrency) fits(weight int) bool { return c.held == 0 || weight <= c.limit()-c.held }

func (c *Concurrency) grant(weight int, now time.Duration) Permit {
	if c.held == 0 && now-c.admitted > c.meanHold+turns.NoShow {
		c.promised = 0 // capacity has gone unused, so nobody is coming for the turns
	}
	c.held += weight
	c.admitted = now
	p := Permit{from: c, weight: weight, start: now}
	if c.adaptive != nil {
		c.pressure = max(c.pressure-1, 0)
		c.adaptive.streak.join(now)
		p.round = c.adaptive.round.join(c.held, now)
	}
	return p
}

// wake grants permits to waiters in turn, while they fit.
func (c *Concurrency) wake(now time.Duration) {
	for c.queue.Len() > 0 {
		place := c.next()
		w := place.Value.(*waiter)
		if !c.fits(w.weight) {
			return
		}
		c.queue.Remove(place)
		w.permit = c.grant(w.weight, now)
		close(w.woken)
	}
}

// shed gives a caller the next turn after the queue and after those shed before it.
func (c *Concurrency) shed(weight int, now time.Duration) error {
	if c.adaptive != nil {
		c.press(now)
	}
	hold := c.meanHold
	if hold < 0 {
		hold = assumedHold
	}
	// Work that hangs never reports its time, but it stops admissions.
	hold = max(hold, now-c.admitted, time.Millisecond)
	drain := func(weight int) time.Duration {
		return time.Duration(min(float64(hold)*float64(weight)/float64(c.limit())+1, float64(maxShedHint)))
	}
	turn := max(c.promised, now+drain(c.queue.Len())) + drain(weight)
	if turn-now >= maxShedHint {
		return &OverloadedError{turns.Scatter(maxShedHint)}
	}
	c.promised = turn
	return &OverloadedError{turn - now}
}
