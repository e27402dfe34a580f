// Package turns holds what local and shared buckets have in common when they
// give refused callers their turns to come back.
package turns

import (
	"math/rand/v2"
	"time"
)

const (
	// MaxHint is how far ahead refills are handed out as turns. A hint is longer
	// only if the tokens themselves take longer to arrive.
	MaxHint = 30 * time.Second
	// NoShow is how long a token lies unclaimed before we stop expecting the
	// caller who was told of it.
	NoShow = 50 * time.Millisecond
	// Lateness is how much callers' arrivals wander: hints travel in whole
	// milliseconds, and timers fire late.
	Lateness = 2 * time.Millisecond
)

// Scatter spreads the callers that a full line has no turn for over its far half.
func Scatter(longest time.Duration) time.Duration {
	return longest - rand.N(longest/2)
}
