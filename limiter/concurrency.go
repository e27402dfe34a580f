package limiter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/grpcguard/grpcguard/internal/setting"
	"github.com/grpcguard/grpcguard/limiter/internal/control"
	"github.com/grpcguard/grpcguard/limiter/internal/fairqueue"
)

// DefaultMaxInFlight is a ceiling for an adaptive limit, for when the server's capacity is unknown.
// It is meant only to bound memory.
const DefaultMaxInFlight = 10_000

const (
	defaultMaxWait = time.Second
	queuePerPermit = 4
)

// ErrClosed is returned by [Concurrency.Admit] after [Concurrency.Close].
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
	// MaxQueue is how many callers may wait for a permit. Negative means none.
	// Default: four times the limit given to NewConcurrency.
	MaxQueue int
	// MaxWait is how long one may wait before it is shed. Under lasting overload, an
	// adaptive limit sheds sooner. Default: 1 s.
	MaxWait time.Duration
	// Adaptive finds the limit from the latency of the work. The limit given to
	// NewConcurrency is then its ceiling, such as [DefaultMaxInFlight].
	Adaptive bool
	// MinInFlight is the least that an adaptive limit falls to. Default: 1.
	MinInFlight int
}

// Concurrency caps the work in flight. It is a weighted semaphore with a bounded, fair queue, and it
// refuses (sheds) the work that it can't admit soon. Create one with [NewConcurrency].
//
// The next permit goes to the highest [Priority], and within it to the caller who holds the least.
// What is shed comes from the lowest priority, and within it from the caller with the longest backlog.
// The package comment says how the adaptive limit works.
type Concurrency struct {
	ceiling  int
	maxQueue int
	maxWait  time.Duration
	// leastShortWait is the least that a short wait lasts: see shortWait. If it is 0, the queue never shortens.
	leastShortWait time.Duration
	// shortBacklog, if set, is the most waiters that one flow has under lasting overload.
	shortBacklog int
	epoch        time.Time // Instants count from it.

	mu                      sync.Mutex
	flight                  flight
	queue                   *fairqueue.Queue[*waiter]
	queuedWeight            int
	adaptive                *control.Sampler // nil if the limit is fixed
	overloadedUntil         time.Duration    // Until then, waits are kept short.
	queuedFrom, queuedUntil time.Duration    // the last stretch of time in which the queue was never empty
	closed                  bool
}

// NewConcurrency returns a limiter that lets work of total weight limit run at once.
func NewConcurrency(limit int, cfg ConcurrencyConfig) (*Concurrency, error) {
	if limit < 1 {
		return nil, fmt.Errorf("limiter: the concurrency limit must be positive, not %d", limit)
	}
	if err := setting.Default("MaxWait", &cfg.MaxWait, defaultMaxWait); err != nil {
		return nil, fmt.Errorf("limiter: %w", err)
	}
	c := &Concurrency{
		ceiling:  limit,
		maxQueue: max(cmp.Or(cfg.MaxQueue, min(limit, math.MaxInt/queuePerPermit)*queuePerPermit), 0),
		maxWait:  cfg.MaxWait,
		epoch:    time.Now(),
		queue:    fairqueue.New[*waiter](),
	}
	switch {
	case cfg.MinInFlight < 0 || cfg.MinInFlight > limit:
		return nil, fmt.Errorf("limiter: MinInFlight must be from 1 to the ceiling (%d), not %d", limit, cfg.MinInFlight)
	case cfg.Adaptive:
		c.adaptive, c.leastShortWait = control.NewSampler(control.NewController(max(cfg.MinInFlight, 1), limit)), adaptiveShortWait
	case cfg.MinInFlight != 0:
		return nil, errors.New("limiter: MinInFlight has no effect without Adaptive")
	}
	return c, nil
}

// Acquire is [Concurrency.Admit] for work that has only a weight, which must be positive.
func (c *Concurrency) Acquire(ctx context.Context, weight int) (Permit, error) {
	if err := checkCost(weight, c.ceiling); err != nil {
		return Permit{}, err
	}
	return c.Admit(ctx, Work{Weight: weight})
}

// Admit returns a permit, which the caller must release, after queueing if it
// must. Its error is an [*OverloadedError], the error of ctx, [ErrClosed],
// [ErrInvalidCost] or [ErrNeverFits]. A caller whose ctx has ended gets no permit.
func (c *Concurrency) Admit(ctx context.Context, work Work) (Permit, error) {
	work.Weight = cmp.Or(work.Weight, 1)
	if err := cmp.Or(checkCost(work.Weight, c.ceiling), ctx.Err()); err != nil {
		return Permit{}, err
	}
	deadline, _ := ctx.Deadline()
	permit, w, err := c.arrive(c.newRequest(work, deadline))
	if w == nil {
		return permit, err
	}
	return c.wait(ctx, w)
}

// arrive admits a request at once, or returns its place in the queue.
func (c *Concurrency) arrive(r request) (Permit, *waiter, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return Permit{}, nil, ErrClosed
	}
	waits := c.queue.Len() > 0 || !c.fits(r.weight)
	if c.adaptive != nil {
		c.adaptive.Arrive(r.weight, waits, r.arrived)
		if c.adaptive.NeedsSameMix() {
			r.key.Caller = "" // In one flow, every caller is held back in proportion.
		}
	}
	if !waits {
		return c.grant(r, r.arrived), nil, nil
	}
	if c.shortBacklog > 0 && r.arrived < c.overloadedUntil && c.queue.Backlog(r.key) >= c.shortBacklog {
		return Permit{}, nil, c.shed(r.weight, c.queuedWeight, r.arrived)
	}
	w := &waiter{request: r, settled: make(chan struct{})}
	c.enqueue(w)
	c.dispatch(r.arrived)
	return Permit{}, w, nil
}

// Close makes the queued and all later calls of Admit return [ErrClosed]. Permits that are
// already held stay valid.
func (c *Concurrency) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	for c.queue.Len() > 0 {
		c.settle(c.queue.Next().Value, Permit{}, ErrClosed)
	}
}

// Load returns the weight that is running and the number of callers that wait.
func (c *Concurrency) Load() (inFlight, queued int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.flight.weight, c.queue.Len()
}

// Limit returns the total weight that may run at once. An adaptive limit changes over time.
func (c *Concurrency) Limit() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.limit()
}

func (c *Concurrency) limit() int {
	if c.adaptive != nil {
		return c.adaptive.Limit()
	}
	return c.ceiling
}

// fits lets the last piece of work reach past an adaptive limit, which is only an estimate.
// Heavy work thus needs no more room than light work, and can't be starved by it.
func (c *Concurrency) fits(weight int) bool {
	return c.flight.weight < c.limit() && weight <= c.ceiling-c.flight.weight
}

func (c *Concurrency) now() time.Duration { return time.Since(c.epoch) }
