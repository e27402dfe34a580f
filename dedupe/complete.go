package dedupe

import (
	"context"
	"errors"

	"github.com/grpcguard/grpcguard/internal/effect"
)

var errOtherStore = errors.New("dedupe: the key's record is not where the transaction is: the Deduper keeps its records in another store or database")

// CompleteWith is for stores that let work complete its record inside its own transaction,
// as pgstore.Commit does. It encodes result and calls commit, which must do what
// Store.Complete does, but return nil only if it has itself made the record done.
//
// Duplicates then get this result, whatever the work goes on to return. Where there is no
// record to complete, outside of Do or over NoRetention, CompleteWith returns ErrNoKey.
func CompleteWith[T any](ctx context.Context, result T, commit func(lease Lease, outcome []byte) error) error {
	r := runOf(ctx)
	switch {
	case r == nil:
		return ErrNoKey
	case !r.d.retains && !r.lease.held():
		return ErrNotOwner
	case !r.d.retains:
		return ErrNoKey
	}
	outcome, err := r.encode(result)
	if err != nil {
		return err
	}

	switch err = commit(r.d.forDone(r.lease.Lease), outcome); {
	case err == nil:
		r.committed.Store(true)
		effect.LogOf(ctx).Write()
	case !errors.Is(err, ErrNotOwner):
	case r.ownsRecord():
		return errOtherStore
	default:
		r.disown()
	}
	return err
}

// ownsRecord reports whether the Deduper's store says that the run's record is still its own to complete.
func (r *run) ownsRecord() bool {
	record, err := r.d.store.Get(uncancelled, r.lease.ID)
	return err == nil && record.Owner == r.lease.Owner && record.State != StateDone
}
