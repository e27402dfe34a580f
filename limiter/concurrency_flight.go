package limiter

import (
	"time"

	"github.com/grpcguard/grpcguard/limiter/internal/turns"
)

const (
	// maxShedHint is how far ahead shed callers are given turns. Unlike a refill,
	// free capacity is only a forecast.
	maxShedHint = 5 * time.Second
	// assumedHold stands in for the time that work takes until some has finished.
	assumedHold = 100 * time.Millisecond
	// holdSamples is roughly how many recent permits the mean hold time covers.
	holdSamples = 8
)

// flight counts the work in flight, and forecasts from its pace when there will be room.
type flight struct {
	weight      int
	finished    bool // whether any work has
	meanHold    time.Duration
	startedAt   time.Duration // when work last started
	hintedUntil time.Duration // the last turn given to a shed caller
}

func (f *flight) start(weight int, now time.Duration) {
	if f.weight == 0 && now-f.startedAt > f.meanHold+turns.NoShow {
		f.hintedUntil = 0 // Capacity has gone unused, so nobody is coming for the turns.
	}
	f.weight, f.startedAt = f.weight+weight, now
}

// end takes work out of the count. If it ran, the time for which it held its permit sets the pace.
func (f *flight) end(weight int, held time.Duration, ran bool) {
	f.weight -= weight
	switch {
	case ran && f.finished:
		f.meanHold += (held - f.meanHold) / holdSamples
	case ran:
		f.meanHold, f.finished = held, true
	}
}

// hold is how long work has lately held its permit.
func (f *flight) hold() time.Duration {
	if !f.finished {
		return assumedHold
	}
	return f.meanHold
}

// hint gives a shed caller the next turn after the weight that is queued, and after those shed before it.
func (f *flight) hint(weight, queued, limit int, now time.Duration) time.Duration {
	// Work that hangs never reports its time, but it stops admissions.
	hold := max(f.hold(), now-f.startedAt, time.Millisecond)
	drain := func(weight int) time.Duration {
		return time.Duration(min(float64(hold)*float64(weight)/float64(limit)+1, float64(maxShedHint)))
	}
	turn := max(f.hintedUntil, now+drain(queued)) + drain(weight)
	if turn-now >= maxShedHint {
		return turns.Scatter(maxShedHint)
	}
	f.hintedUntil = turn
	return turn - now
}
