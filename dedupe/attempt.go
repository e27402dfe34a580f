package dedupe

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/grpcguard/grpcguard/internal/warn"
	"github.com/grpcguard/grpcguard/observe"
)

// A record that another replica owns is polled at an interval that grows between these.
const (
	firstPoll = 2 * time.Millisecond
	lastPoll  = 200 * time.Millisecond
)

// attempt is one call of Do, on its way to a claim or to another run's outcome.
type attempt struct {
	d *Deduper
	flightKey
	key         Key
	mayTakeOver bool
	permit      Permit

	flight       *flight     // Set once this attempt leads its flight.
	patience     *time.Timer // Set once it has had to wait.
	waitingSince time.Duration
	tookOver     bool
	ending       ending  // What finish does with the claim.
	buffer       *buffer // Where the ending's outcome was encoded.
	stored       bool    // The store has acknowledged the ending.
	forOthers    []byte  // The stored outcome that a leader found, for its followers.
}

// acquire returns the outcome of an earlier run, or nil when this attempt holds the claim.
func (a *attempt) acquire(ctx context.Context) ([]byte, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	for {
		f, leads := a.d.flights.join(ctx, a.d, a.flightKey)
		if leads {
			a.flight = f
			outcome, err := a.lead(ctx)
			a.forOthers = outcome
			return outcome, err
		}
		if outcome, err := a.follow(ctx, f); outcome != nil || err != nil {
			return outcome, err
		}
	}
}

// follow waits for a flight in this process. A flight that lands with no outcome
// sends its followers round again, and one of them leads the next.
func (a *attempt) follow(ctx context.Context, f *flight) ([]byte, error) {
	defer f.followers.Add(-1)
	if int(f.followers.Add(1)) > a.d.cfg.MaxWaiters {
		return nil, ErrInProgress
	}
	if err := wait(ctx, a, f.landed); err != nil {
		return nil, err
	}
	return f.outcome, nil
}

// lead asks the store on behalf of the whole flight.
func (a *attempt) lead(ctx context.Context) ([]byte, error) {
	takeOver := false
	for {
		record, err := a.claim(ctx, takeOver)
		if err != nil || a.ending.pending() {
			return nil, err
		}
		// A record that is neither ours nor settled is still in someone's hands.
		held := record.State != StateDone && (record.State != StateUnknown || takeOver)
		if err := a.verify(ctx, record); err != nil {
			return nil, err
		}
		if held {
			if record, err = a.poll(ctx); err != nil {
				return nil, err
			}
		}
		takeOver = record.State == StateUnknown
		switch {
		case record.State == StateDone:
			return record.Outcome, nil
		case takeOver && !a.mayTakeOver:
			return nil, ErrOutcomeUnknown
		}
	}
}

// claim takes one step at the store. If it wins, the work may begin and a.ending is pending.
func (a *attempt) claim(ctx context.Context, takeOver bool) (Record, error) {
	d, f := a.d, a.flight
	if a.permit != nil {
		if err := a.permit.Enter(ctx); err != nil {
			return Record{}, err
		}
	}
	// The flight is in the table before this check, so Close either sees it or is seen.
	if d.isClosing() {
		return Record{}, fmt.Errorf("%w: %w", ErrStoreUnavailable, errClosed)
	}
	if err := d.flushBacklog(a.flightKey); err != nil {
		return Record{}, a.storeFailed(ctx, err)
	}

	sent := time.Now()
	record, err := d.store.Claim(d.stepContext(sent.Sub(d.epoch)), Claim{Lease: f.lease(), Key: a.key, Fingerprint: a.fingerprint, TakeOver: takeOver})
	if err == nil && record.Owner != f.owner {
		return record, nil
	}
	if err != nil && errors.Is(err, ErrStoreFull) {
		return Record{}, a.storeFailed(ctx, err)
	}

	now := d.now()
	stale := func() bool { return err == nil && now-sent.Sub(d.epoch) > d.cfg.Lease/2 }
	if stale() { // Too little of the lease is left to begin on.
		sent = time.Now()
		err = d.store.Renew(d.stepContext(now), f.lease())
		if now = d.now(); stale() {
			err = errors.New("its steps take more than half of Config.Lease")
		}
	}
	undo := ending{lease: f.lease()}
	undo.giveUp(takeOver)
	if err != nil {
		// The claim may have been made all the same, and must not be left to become unknown.
		undo.mayBeEarly = true
		d.postpone(a.flightKey, undo)
		return Record{}, a.storeFailed(ctx, err)
	}
	a.ending, a.tookOver = undo, takeOver
	f.begin(sent, now, a.mayTakeOver)
	return record, nil
}

// poll waits until the record is no longer running.
func (a *attempt) poll(ctx context.Context) (Record, error) {
	for interval := firstPoll; ; interval = min(2*interval, lastPoll) {
		if err := wait(ctx, a, time.After(interval)); err != nil {
			return Record{}, err
		}
		record, err := a.d.store.Get(a.d.stepContext(a.d.now()), a.id)
		if err != nil {
			_ = a.storeFailed(ctx, err) // The work was in progress when last seen, so keep waiting.
			continue
		}
		if err := a.verify(ctx, record); err != nil || record.State != StateRunning {
			return record, err
		}
	}
}

// verify checks that a record is one that this attempt may act on.
func (a *attempt) verify(ctx context.Context, record Record) error {
	switch {
	case record.State == StateAbsent:
		return nil
	case record.Format != Format:
		return a.storeFailed(ctx, fmt.Errorf("the record has format %d, and this version reads only format %d: upgrade this server", record.Format, Format))
	case record.Fingerprint != a.fingerprint:
		return ErrKeyReused
	}
	return nil
}

// wait blocks a duplicate, without its permit, until ready or until one of its limits.
func wait[E any](ctx context.Context, a *attempt, ready <-chan E) error {
	d := a.d
	defer d.waiters.Add(-1)
	if (d.waiters.Add(1)-1)/16 >= int64(d.cfg.MaxWaiters) {
		return ErrInProgress
	}
	if a.patience == nil {
		a.patience, a.waitingSince = time.NewTimer(d.cfg.MaxWait), d.now()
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
	case <-a.patience.C:
		return ErrInProgress
	case <-d.closing:
		return ErrInProgress
	}
	return fmt.Errorf("%w: %w", ErrInProgress, ctx.Err())
}

// finish ends the claim, if one is held, and only then lets the followers go.
func (a *attempt) finish() {
	if a.patience != nil {
		a.patience.Stop()
	}
	f := a.flight
	if f == nil {
		return
	}
	defer func() {
		if shared := a.d.flights.land(f, a.forOthers); a.stored && !shared {
			a.buffer.recycle(a.ending.outcome)
		}
	}()
	if !a.ending.pending() {
		return
	}

	f.end(a.ending.step == stepAbandon)
	if f.committed.Load() {
		return
	}
	switch err := a.d.write(&a.ending); {
	case err == nil:
		a.stored = true
	case errors.Is(err, ErrNotOwner):
		a.d.log.Warn(f, "dedupe: work ended after its key was taken over or forgotten", a.attrs()...)
		a.observe(f, observe.Event{Kind: observe.LostKey})
		return
	default:
		a.d.log.Warn(f, "dedupe: an outcome could not be stored, and will be tried again", a.attrs(warn.Err(err))...)
		a.d.postpone(a.flightKey, a.ending)
	}
	if a.ending.step == stepAbandon {
		a.d.log.Warn(f, "dedupe: work ended with an unknown outcome", a.attrs()...)
		a.observe(f, observe.Event{Kind: observe.LeftUnknown})
	}
	// In any other case, followers ask the store.
	if replayable(a.ending.outcome) {
		a.forOthers = a.ending.outcome
	}
}

func (a *attempt) storeFailed(ctx context.Context, err error) error {
	a.d.log.Warn(ctx, "dedupe: the store failed", a.attrs(warn.Err(err))...)
	if errors.Is(err, ErrStoreFull) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrStoreUnavailable, err)
}

// attrs identifies the record in a warning, without the caller's name or key.
func (a *attempt) attrs(more ...slog.Attr) []slog.Attr {
	return append(more, slog.String("method", a.key.Method), slog.String("record", fmt.Sprintf("%x", a.id)))
}
