package dedupe

import (
	"context"
	"fmt"
	"math"
	"time"
)

const (
	// A record that another replica owns is polled at an interval that doubles from the first to the last.
	firstPoll = 2 * time.Millisecond
	lastPoll  = 200 * time.Millisecond
	// fullKeys is how many keys may each have Config.MaxWaiters duplicates waiting.
	fullKeys = 16
)

// follow waits for a flight in this process, and returns its outcome if it has one.
func (a *attempt) follow(ctx context.Context, f *flight) ([]byte, error) {
	defer f.followers.Add(-1)
	if f.followers.Add(1) > int64(a.d.cfg.MaxWaiters) {
		return nil, ErrInProgress
	}
	if err := wait(ctx, a, f.landed); err != nil {
		return nil, err
	}
	return f.outcome, nil
}

// poll waits for work in another process, until its record is no longer running.
func (a *attempt) poll(ctx context.Context) (Record, error) {
	for interval := firstPoll; ; interval = min(2*interval, lastPoll) {
		if err := wait(ctx, a, time.After(interval)); err != nil {
			return Record{}, err
		}
		record, err := a.d.store.Get(uncancelled, a.id)
		if err != nil {
			_ = a.storeFailed(ctx, err) // The work was in progress when last seen, so keep waiting.
			continue
		}
		if err := a.verify(ctx, record); err != nil || record.State != StateRunning {
			return record, err
		}
	}
}

// patience returns how much of Config.MaxWait the attempt has left.
func (a *attempt) patience() time.Duration {
	if a.waitingSince.IsZero() {
		return a.d.cfg.MaxWait
	}
	return a.d.cfg.MaxWait - time.Since(a.waitingSince)
}

// wait blocks a duplicate, without its permit, until ready or until one of its limits.
func wait[E any](ctx context.Context, a *attempt, ready <-chan E) error {
	d := a.d
	defer d.waiters.Add(-1)
	if d.waiters.Add(1) > d.cfg.maxWaitersInAll() {
		return ErrInProgress
	}
	if a.waitingSince.IsZero() {
		a.waitingSince = time.Now()
	}
	if a.permit != nil {
		a.permit.Leave()
	}
	select {
	case <-ready:
		if ctx.Err() == nil {
			return nil
		}
	case <-ctx.Done():
	case <-time.After(a.patience()):
		return ErrInProgress
	case <-d.open.Done():
		return ErrInProgress
	}
	return fmt.Errorf("%w: %w", ErrInProgress, ctx.Err())
}

// maxWaitersInAll does not overflow where MaxWaiters is math.MaxInt, to mean no limit.
func (c *Config) maxWaitersInAll() int64 { return fullKeys * int64(min(c.MaxWaiters, math.MaxInt32)) }
