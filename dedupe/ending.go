package dedupe

import "time"

// ending is the store step that ends a claim.
type ending struct {
	step    step
	lease   Lease
	outcome []byte

	// In the backlog:
	mayBeEarly bool          // It undoes a claim that may still be on its way to the store.
	lastLook   time.Duration // When that claim has had time to arrive, once the store has answered.
	notAfter   time.Duration // When the record has expired anyway.
}

type step uint8

const (
	stepNone     step = iota
	stepRelease       // The work did not happen: free the key.
	stepAbandon       // It may have happened: leave the key unknown.
	stepComplete      // It happened: store the outcome.
)

func (e *ending) pending() bool { return e.step != stepNone }

func (e *ending) complete(outcome []byte) { e.step, e.outcome = stepComplete, outcome }

func (e *ending) giveUp(mayHaveHappened bool) {
	e.step = stepRelease
	if mayHaveHappened {
		e.step = stepAbandon
	}
}

func (d *Deduper) write(e *ending) error {
	ctx, lease := d.stepContext(d.now()), e.lease
	switch e.step {
	case stepComplete:
		return d.store.Complete(ctx, lease, e.outcome)
	case stepAbandon:
		lease.Duration = 0
		return d.store.Renew(ctx, lease)
	default:
		return d.store.Release(ctx, lease)
	}
}
