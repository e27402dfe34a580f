package dedupe

import (
	"context"
	"iter"
	"time"
)

// Store keeps records. It holds no protocol, only steps, and dedupetest checks them.
//
// Each step is atomic, safe to repeat, and as durable as the store can make it before
// it returns. Times are on the store's own clock. A record past its expiry is absent to
// every step, and no record is dropped before that. Nobody changes the bytes of an
// outcome that a step has returned.
//
// Renew, Complete and Release act only on a record that the lease's Owner holds, even if
// the lease has ended, and otherwise return ErrNotOwner. They leave a done record as it is.
type Store interface {
	// Claim creates a running record if there is none. With TakeOver it also takes a
	// record that is unknown and has the same fingerprint. It returns the record as it
	// then stands, so the claim won if the Owner is its own. A store with no room for a
	// new record returns ErrStoreFull.
	Claim(ctx context.Context, claim Claim) (Record, error)
	// Renew makes the lease end Duration from now, and the record expire TTL after that.
	// A Duration of zero makes the record unknown at once.
	Renew(ctx context.Context, lease Lease) error
	// Complete makes the record done, with an outcome that is never empty, and makes it expire TTL from now.
	// The caller may reuse the outcome's bytes once Complete has returned nil.
	Complete(ctx context.Context, lease Lease, outcome []byte) error
	// Release deletes the record.
	Release(ctx context.Context, lease Lease) error

	// Get returns the record, or the zero Record if there is none.
	Get(ctx context.Context, id ID) (Record, error)
	// Forget deletes the record, if any, whatever its state and owner.
	Forget(ctx context.Context, id ID) error
	// ListUnknown yields the unknown records in any order, reading a bounded number at a time.
	ListUnknown(ctx context.Context) iter.Seq2[Unresolved, error]
}

// Lease is one owner's hold on a record.
type Lease struct {
	ID    ID
	Owner Token
	// Duration is how long the lease lasts from a Claim or a Renew.
	Duration time.Duration
	// TTL is how long the record outlives its completion, or else its lease. Each step has its own.
	TTL time.Duration
}

// Claim asks for a record. A store keeps the Key until the record is done, and the
// Fingerprint and the constant Format for as long as the record.
type Claim struct {
	Lease
	Key         Key
	Fingerprint Fingerprint
	TakeOver    bool
	// DoneTTL, if set, is the TTL that Complete will be given, which is often far shorter than the
	// lease's. It is only a hint, for a store that plans a record's deletion when it is claimed.
	DoneTTL time.Duration
}

// Record is what a store holds for one key.
type Record struct {
	State State
	// Format is the value that the constant Format had in the program that made the record.
	Format      int
	Owner       Token
	Fingerprint Fingerprint
	// Outcome is set if the record is done.
	Outcome []byte
}

// Unresolved describes a record whose outcome is unknown.
type Unresolved struct {
	Key Key
	// Since is when its lease ended.
	Since time.Time
}

// State is how far the work under a key has come.
type State uint8

const (
	// StateAbsent means that there is no record: the next call runs.
	StateAbsent State = iota
	// StateRunning means that an owner's lease is live.
	StateRunning
	// StateUnknown means that the lease ended with no outcome stored.
	StateUnknown
	// StateDone means that an outcome is stored.
	StateDone
)

// StateOf returns the state of a record that has not expired.
func StateOf(hasOutcome, leaseIsLive bool) State {
	switch {
	case hasOutcome:
		return StateDone
	case leaseIsLive:
		return StateRunning
	default:
		return StateUnknown
	}
}

func (s State) String() string {
	switch s {
	case StateAbsent:
		return "absent"
	case StateRunning:
		return "running"
	case StateDone:
		return "done"
	default:
		return "unknown"
	}
}
