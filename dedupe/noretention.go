package dedupe

import (
	"context"
	"iter"
)

// NoRetention is a Store that remembers nothing. Over it, Do merges equal calls that
// overlap in one process, and runs every later call afresh. Use it for reads only.
type NoRetention struct{}

func (NoRetention) retainsNothing() {}

// Claim always wins.
func (NoRetention) Claim(_ context.Context, claim Claim) (Record, error) {
	return Record{State: StateRunning, Format: Format, Owner: claim.Owner, Fingerprint: claim.Fingerprint}, nil
}

// Renew does nothing.
func (NoRetention) Renew(context.Context, Lease) error { return nil }

// Complete does nothing.
func (NoRetention) Complete(context.Context, Lease, []byte) error { return nil }

// Release does nothing.
func (NoRetention) Release(context.Context, Lease) error { return nil }

// Get finds nothing.
func (NoRetention) Get(context.Context, ID) (Record, error) { return Record{}, nil }

// Forget does nothing.
func (NoRetention) Forget(context.Context, ID) error { return nil }

// ListUnknown yields nothing.
func (NoRetention) ListUnknown(context.Context) iter.Seq2[Unresolved, error] {
	return func(func(Unresolved, error) bool) {}
}
