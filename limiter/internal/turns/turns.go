// Package turns holds what the limiters in memory and in Redis have in common when they tell
// refused callers when to come back. Each caller gets its own time, called its turn.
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
	// Lateness is how late a caller may come for its turn in the normal course of things:
	// hints are sent in whole milliseconds, and timers fire late.
	Lateness = 2 * time.Millisecond
)

// Scatter returns a random wait from half of longest to longest. It is for callers who find the
// line full, so that they do not all come back together.
func Scatter(longest time.Duration) time.Duration {
	return longest - rand.N(longest/2)
}
