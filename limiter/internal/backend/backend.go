// Package backend is the interface between limiter.Rules and the places where it keeps its
// buckets: this process's memory, or Redis. Package limiter imports it, so it has its own copies
// of the few types that both need.
package backend

import (
	"context"
	"time"
)

// Rule is what a store needs to know of a valid limiter.Rule, with the limit of one of its tiers.
type Rule struct {
	Name  string
	Scope int
	Rate  float64
	Burst int
}

// Key names one bucket of a rule. It has the fields of a limiter.Call, of which only those that
// the rule's scope looks at are set. Tier is set only if the rule has a limit for that tier.
type Key struct {
	Caller    string
	Anonymous bool
	Method    string
	Tier      string
}

// Decision has the fields of a limiter.Decision, and converts to one.
type Decision struct {
	OK         bool
	FellBack   bool
	RetryAfter time.Duration
}

// Buckets holds the buckets of one tier of a rule. In each method, n is from 1 to the burst.
type Buckets interface {
	// Take takes n tokens from the key's bucket, or else gives the caller a turn to come back.
	Take(ctx context.Context, key Key, n int) (Decision, Receipt, error)
	// Try is Take for a report-only rule. Its tokens are never refunded. A refusal hands out
	// no turn, because the call goes ahead and nobody will come back.
	Try(ctx context.Context, key Key, n int) (Decision, error)
	// Refund gives back the tokens of an admitted Take, except those that the refill may have
	// restored already. It goes ahead even if ctx has ended. It reports no error, because
	// the refill brings the tokens back in any case.
	Refund(ctx context.Context, key Key, n int, receipt Receipt)
}

// Receipt is what Refund needs to know of a take. Only the Buckets that issued it knows its units.
type Receipt struct {
	// Time is when the tokens were taken.
	Time uint64
	// Mark is how far from full the take left the bucket, plus the running total of refunds at
	// that time. Subtracting the later total thus takes off just the refunds made in between.
	Mark uint64
	// Shared says that the tokens came from Redis, and not from memory.
	Shared bool
	// Meter is set by the buckets in memory, to the limit in whose ticks Time and Mark count.
	Meter any
}
