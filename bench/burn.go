package main

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// stepsPerSecond is measured in the first call, when the server has its core and its neighbours are running.
var stepsPerSecond = sync.OnceValue(func() float64 {
	const steps = 20_000_000 // some tens of milliseconds
	return steps / burn(steps).Seconds()
})

// burnFor turns a time into a count of steps, and computes them all. A handler that watched the clock
// instead would do less work whenever it was preempted. Like most code that computes, it ignores its context.
func burnFor(_ context.Context, work time.Duration) (time.Duration, error) {
	return burn(int(stepsPerSecond() * work.Seconds())), nil
}

// burn returns the CPU time that its steps took, at the machine's speed of the moment. Go has no
// CPU clock for a goroutine, so it times equal parts, and scales up the median one: few are preempted.
func burn(steps int) time.Duration {
	var parts [21]time.Duration
	for i := range parts {
		start := time.Now()
		compute(steps / len(parts))
		parts[i] = time.Since(start)
	}
	slices.Sort(parts[:])
	return parts[len(parts)/2] * time.Duration(len(parts))
}

// computed keeps the compiler from dropping the work.
var computed atomic.Uint64

// compute takes steps of a xorshift generator, each of which needs the one before.
func compute(steps int) {
	x := uint64(1)
	for range steps {
		x ^= x << 13
		x ^= x >> 7
		x ^= x << 17
	}
	computed.Store(x)
}

// spin keeps some cores busy for as long as the process lives.
func spin(cores int) {
	for range cores {
		go func() {
			for {
				compute(1 << 20)
			}
		}()
	}
}
