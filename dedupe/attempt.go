package dedupe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/grpcguard/grpcguard/observe"
)

// uncancelled is the context of the store steps that a call takes. Its caller may not cancel
// them, since a step that is cut off may happen all the same.
var uncancelled = context.Background()

// attempt is one call of Do, on its way to a claim or to another run's outcome.
type attempt struct {
	d *Deduper
	flightKey
	key                 Key
	recovers, rerunSafe bool
	permit              Permit

	waitingSince time.Time // Set once it has had to wait.
	flight       *flight   // Set while it leads a flight.

	// Set once it holds the claim.
	run      *run
	tookOver bool
	ending   ending // What finish will do with the claim.
}

// acquire returns the outcome of an earlier run, or nil when this attempt holds the claim.
func (a *attempt) acquire(ctx context.Context) ([]byte, error) {
	if err := cmp.Or(interruption(ctx), ctx.Err()); err != nil {
		return nil, err
	}
	outcome, err := a.fly(ctx)
	if outcome == nil || !a.d.retains {
		return outcome, err
	}
	delay, ok := a.d.pacer.reserve(a.id, len(outcome), a.patience())
	switch {
	case !ok:
		return nil, ErrInProgress
	case delay == 0:
		return outcome, nil
	}
	// The outcome is fetched again afterwards, so that no waiter holds a copy of it.
	if err := wait(ctx, a, time.After(delay)); err != nil {
		return nil, err
	}
	return a.fly(ctx)
}

// fly leads or follows the key's flight. A flight that lands with no outcome
// sends its followers round again, and one of them leads the next.
func (a *attempt) fly(ctx context.Context) ([]byte, error) {
	for {
		f, leads := a.d.flights.join(a.flightKey)
		if leads {
			a.flight = f
			outcome, err := a.lead(ctx)
			if a.run == nil {
				a.land(outcome)
			}
			return outcome, err
		}
		if outcome, err := a.follow(ctx, f); outcome != nil || err != nil {
			return outcome, err
		}
	}
}

func (a *attempt) land(outcome []byte) {
	if a.flight != nil {
		a.d.flights.land(a.flight, outcome)
		a.flight = nil
	}
}

// lead asks the store on behalf of the whole flight.
func (a *attempt) lead(ctx context.Context) ([]byte, error) {
	var unknown *Record // The record to take over, if the last look found one.
	for {
		record, err := a.claim(ctx, unknown)
		if err != nil || a.run != nil {
			return nil, err
		}
		if err := a.verify(ctx, record); err != nil {
			return nil, err
		}
		// An unknown record that we failed to take over is locked, probably by its owner's commit.
		if record.State != StateDone && (record.State != StateUnknown || unknown != nil) {
			if record, err = a.poll(ctx); err != nil {
				return nil, err
			}
		}
		switch unknown = nil; {
		case record.State == StateDone:
			return record.Outcome, nil
		case record.State == StateAbsent:
		case a.recovers || a.mayRerun(record.Owner):
			unknown = &record
		default:
			return nil, ErrOutcomeUnknown
		}
	}
}

// rerunUntil is when the services downstream may forget the derived keys of a key's first
// run. A rerun after that would repeat its writes.
func (a *attempt) rerunUntil(owner Token) time.Time { return owner.firstClaim().Add(a.d.cfg.TTL) }

func (a *attempt) mayRerun(owner Token) bool {
	return a.rerunSafe && time.Now().Before(a.rerunUntil(owner))
}

// claim asks for a free key, or for an unknown record if one is given. If it wins, a.run is
// set and the work may begin. Otherwise it returns the record that is in the way.
func (a *attempt) claim(ctx context.Context, unknown *Record) (Record, error) {
	d, takeOver := a.d, unknown != nil
	if a.permit != nil {
		if err := a.permit.Enter(ctx); err != nil {
			return Record{}, err
		}
	}
	// The flight is in the table before this check, so Close either sees it or is seen.
	if d.open.Err() != nil {
		return Record{}, fmt.Errorf("%w: %w", ErrStoreUnavailable, ErrClosed)
	}
	if err := d.flushBacklog(uncancelled, a.flightKey); err != nil {
		return Record{}, a.storeFailed(ctx, err)
	}
	if d.orphans.refuses(a.key) {
		return a.lookOnly(ctx, takeOver)
	}

	sent := time.Now()
	firstClaim := sent
	if takeOver {
		firstClaim = unknown.Owner.firstClaim()
	}
	lease := d.lease(a.id, newToken(firstClaim))
	record, err := d.store.Claim(uncancelled, Claim{Lease: lease, Key: a.key, Fingerprint: a.fingerprint, TakeOver: takeOver, DoneTTL: d.cfg.TTL})
	switch {
	case errors.Is(err, ErrStoreFull):
		return Record{}, a.storeFailed(ctx, err)
	case err == nil && record.Owner != lease.Owner:
		return record, nil
	case err == nil:
		sent, err = d.freshen(lease, sent)
	}

	undo := ending{lease: lease}
	undo.giveUp(takeOver, errInterrupted)
	if err != nil {
		// The claim may have been made all the same, and must not be left to become unknown.
		undo.mayBeEarly = true
		d.postpone(a.flightKey, undo)
		return Record{}, a.storeFailed(ctx, err)
	}
	a.ending, a.tookOver = undo, takeOver
	a.begin(ctx, sent)
	return record, nil
}

// lookOnly stands in for a claim while no new work may begin. Duplicates of other work are still served.
func (a *attempt) lookOnly(ctx context.Context, takeOver bool) (Record, error) {
	if !takeOver {
		switch record, err := a.d.store.Get(uncancelled, a.id); {
		case err != nil:
			return Record{}, a.storeFailed(ctx, err)
		case record.State != StateAbsent:
			return record, nil
		}
	}
	a.warn(ctx, "dedupe: new keys are refused, because Config.MaxOrphans is reached", ErrOverloaded)
	return Record{}, ErrOverloaded
}

// freshen renews a lease whose claim took so long that too little is left to begin on. It returns when the lease was last asked for.
func (d *Deduper) freshen(lease Lease, sent time.Time) (time.Time, error) {
	if time.Since(sent) <= lease.Duration/2 {
		return sent, nil
	}
	sent = time.Now()
	err := d.store.Renew(uncancelled, lease)
	if err == nil && time.Since(sent) > lease.Duration/2 {
		err = errors.New("its steps take more than half of Config.Lease")
	}
	return sent, err
}

// begin starts the run of a claim that was sent at the given time.
func (a *attempt) begin(ctx context.Context, sent time.Time) {
	d, f := a.d, a.flight
	r := &run{fenced: a.recovers || a.rerunSafe}
	r.d, r.lease = d, a.ending.lease
	r.lost = func(disowned bool) {
		r.fence()
		if disowned { // Duplicates must ask the store, and not wait for work that can store nothing.
			d.flights.land(f, nil)
		}
	}
	r.detach(ctx)
	r.start(sent)
	a.run = r
	if f.run.Store(r); d.life.Err() != nil { // In this order, Close either sees the run or is seen.
		r.cancel(ErrClosed)
	}
}

// verify checks that a record is one that this attempt may act on.
func (a *attempt) verify(ctx context.Context, record Record) error {
	switch err := record.checkFormat(); {
	case err != nil:
		return a.storeFailed(ctx, err)
	case record.State != StateAbsent && record.Fingerprint != a.fingerprint:
		return ErrKeyReused
	}
	return nil
}

func (r Record) checkFormat() error {
	if r.State != StateAbsent && r.Format != Format {
		return fmt.Errorf("the record has format %d, and this version reads only format %d: upgrade this server", r.Format, Format)
	}
	return nil
}

// finish ends the claim, if one is held, and only then lets the followers go.
func (a *attempt) finish() {
	var forFollowers []byte // Without it, they ask the store.
	defer func() { a.land(forFollowers) }()
	r, e := a.run, &a.ending
	if r == nil {
		return
	}
	r.release()
	if r.stop(e.step); r.committed.Load() {
		return
	}

	switch err := a.d.write(uncancelled, e); {
	case errors.Is(err, ErrNotOwner):
		a.warn(r.ctx, "dedupe: work ended after its key was taken over or forgotten", err)
		a.observe(r.ctx, observe.Event{Kind: observe.LostKey})
		return
	case err != nil:
		a.warn(r.ctx, "dedupe: an outcome could not be stored, and will be tried again", err)
		a.d.postpone(a.flightKey, *e)
	}
	if e.step == stepAbandon {
		a.warn(r.ctx, "dedupe: work ended with an unknown outcome", e.cause)
		a.observe(r.ctx, observe.Event{Kind: observe.LeftUnknown})
	}
	if replayable(e.outcome) {
		forFollowers = e.outcome
	}
}

func (a *attempt) storeFailed(ctx context.Context, err error) error {
	a.warn(ctx, "dedupe: the store failed", err)
	if errors.Is(err, ErrStoreFull) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrStoreUnavailable, err)
}
