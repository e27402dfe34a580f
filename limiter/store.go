package limiter

import (
	"context"
	"errors"
)

// ErrStoreUnavailable reports that a [Store] could not decide on a take.
var ErrStoreUnavailable = errors.New("limiter: the store is unavailable")

// Store keeps the buckets of [Rules] where several processes can share them.
// Package redislimit has one. A Store logs its own failures.
type Store interface {
	// Open returns the buckets of a valid rule. local holds the same rule's
	// buckets in this process's memory, for the Store to fall back on.
	//
	// It is called for each tier, with that tier's Limit, and again when a limit is replaced.
	// Buckets of one name, scope and key then keep their tokens. Open itself must change
	// nothing, since the replacement may yet be refused.
	Open(rule Rule, local Buckets) (Buckets, error)
}

// Buckets holds the buckets of one rule, in memory or elsewhere.
type Buckets interface {
	// Take is [Bucket.Take] on the key's bucket. n is from 1 to the burst.
	Take(ctx context.Context, key Call, n int) (Decision, Receipt, error)
	// Try is a Take that is never refunded, and that hands out no turn when it is refused.
	Try(ctx context.Context, key Call, n int) (Decision, error)
	// Refund gives back the tokens of an admitted Take, except those that the refill
	// may have restored already. It should go ahead even if ctx has ended. If it
	// fails, the tokens come back with the refill.
	Refund(ctx context.Context, key Call, n int, receipt Receipt)
}

// Receipt carries what [Buckets.Refund] must know of a take. Its units are those
// of the Buckets that issued it.
type Receipt struct {
	// Time is when the tokens were taken.
	Time uint64
	// Mark is how far from full the take left the bucket, offset by the refunds until then.
	Mark uint64
	// Shared says that the tokens came from a [Store], and not from memory.
	Shared bool

	meter *meter // the units, in memory
}
