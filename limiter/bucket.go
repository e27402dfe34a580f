package limiter

import (
	"context"
	"fmt"
	"time"
)

// Bucket is a lock-free token bucket on the monotonic clock. Create one with
// [NewBucket].
//
// Use [Bucket.Allow] to drop excess work, [Bucket.Take] to tell its sender when
// to come back, and [Bucket.Wait] to slow it down. A method that takes n tokens
// returns [ErrInvalidCost] or [ErrNeverFits] unless n is from 1 to the burst.
type Bucket struct {
	meter meter
	epoch time.Time
	// front is a lock, held by the one caller of Wait that sleeps until tokens are due. The others
	// queue for it. So a crowd does not wake for every token, and because waiters reserve
	// nothing, one that gives up leaves nothing to undo.
	front chan struct{}
	_     cacheLine
	state state
	_     cacheLine
}

// cacheLine is padding. It keeps a field that is often written from sharing a CPU cache line
// with fields that every core reads (false sharing).
type cacheLine [64]byte

// NewBucket returns a full bucket.
func NewBucket(limit Limit) (*Bucket, error) {
	m, err := newMeter(limit)
	if err != nil {
		return nil, fmt.Errorf("limiter: %w", err)
	}
	return &Bucket{meter: m, epoch: time.Now(), front: make(chan struct{}, 1)}, nil
}

// Allow takes one token if there is one.
func (b *Bucket) Allow() bool {
	_, _, ok := b.take(b.meter.token)
	return ok
}

// AllowAt takes n tokens if the bucket holds them at the given time, counted from its creation.
// Times may come out of order: going back in time earns no tokens.
func (b *Bucket) AllowAt(elapsed time.Duration, n int) (bool, error) {
	cost, err := b.meter.cost(n)
	if err != nil {
		return false, err
	}
	_, ok := b.state.take(&b.meter, b.meter.ticks(elapsed), cost)
	return ok, nil
}

// Take takes n tokens, or else tells the caller when to come back. It never blocks.
// It reads only the deadline from ctx, so that a caller who can't wait for its turn delays nobody.
func (b *Bucket) Take(ctx context.Context, n int) (Decision, error) {
	cost, err := b.meter.cost(n)
	if err != nil {
		return Decision{}, err
	}
	now, fullAt, ok := b.take(cost)
	if ok {
		return Decision{OK: true}, nil
	}
	return Decision{RetryAfter: b.state.hint(ctx, &b.meter, now, fullAt, cost)}, nil
}

// Delay returns how long until n tokens are there, if nobody else takes any.
func (b *Bucket) Delay(n int) (time.Duration, error) {
	cost, err := b.meter.cost(n)
	if err != nil {
		return 0, err
	}
	return b.delay(cost), nil
}

func (b *Bucket) delay(cost uint64) time.Duration {
	m := &b.meter
	return m.duration(minus(b.state.fullAt.Load()+cost, m.since(b.epoch)+m.capacity))
}

// Wait blocks until it has taken n tokens or ctx ends. If the tokens can't
// arrive before the deadline, it returns [context.DeadlineExceeded] at once.
// A wait that fails takes nothing.
func (b *Bucket) Wait(ctx context.Context, n int) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	cost, err := b.meter.cost(n)
	if err != nil {
		return err
	}
	_, _, ok := b.take(cost)
	for !ok && err == nil {
		ok, err = b.takeInTurn(ctx, cost)
	}
	return err
}

// takeInTurn queues for b.front, sleeps until the tokens are due, and tries once. Callers of Allow
// or Take may get the tokens first. The waiter then queues again, so it does not hold up the others.
func (b *Bucket) takeInTurn(ctx context.Context, cost uint64) (ok bool, err error) {
	if outlasts(ctx, b.delay(cost)) {
		return false, context.DeadlineExceeded
	}
	select {
	case <-ctx.Done():
		return false, ctx.Err()
	case b.front <- struct{}{}:
		defer func() { <-b.front }()
	}
	delay := b.delay(cost)
	if outlasts(ctx, delay) {
		return false, context.DeadlineExceeded
	}
	select {
	case <-ctx.Done():
		return false, ctx.Err()
	case <-time.After(delay):
		_, _, ok = b.take(cost)
		return ok, nil
	}
}

func (b *Bucket) take(cost uint64) (now, fullAt uint64, ok bool) {
	return b.state.takeNow(&b.meter, b.epoch, b.meter.since(b.epoch), cost)
}

// outlasts reports whether a wait of d would reach the deadline of ctx.
func outlasts(ctx context.Context, d time.Duration) bool {
	deadline, ok := ctx.Deadline()
	return ok && d >= time.Until(deadline)
}
