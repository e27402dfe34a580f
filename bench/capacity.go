package main

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc"
)

// saturatingCallers keep one core busy, if each calls again as soon as it is answered.
const saturatingCallers = 16

// capacity is what one method of an unguarded server can do.
type capacity struct {
	// handlerTime is the seconds that handlers run in each second, when the server is full. Goodput counts
	// in handler time and not in calls, so it holds for calls of any length, and while the machine's speed changes.
	handlerTime float64
	// stretch is the time that a handler takes, over the time that it is asked to take.
	stretch float64
	// unloaded is a lone caller's median latency, in seconds.
	unloaded float64
}

// rateOf returns how many calls a second fill the server.
func (c capacity) rateOf(work time.Duration) float64 {
	return c.handlerTime / (c.stretch * work.Seconds())
}

// measureCapacity makes calls like those of a flow. A pool's capacity is exact, so only a CPU needs a closed loop.
func measureCapacity(bare *grpc.ClientConn, b backend, sample flow) (capacity, error) {
	const loneFor, fullFor = 300 * time.Millisecond, time.Second
	lone, err := closedLoop(bare, sample, 1, loneFor)
	c := capacity{handlerTime: float64(b.Workers), stretch: 1, unloaded: lone.quantile(0.5)}
	if err != nil || !b.Burn {
		return c, err
	}
	start := time.Now()
	full, err := closedLoop(bare, sample, saturatingCallers, fullFor)
	c.handlerTime = full.spent() / time.Since(start).Seconds()
	c.stretch = full.spent() / float64(len(full)) / sample.work.Seconds()
	return c, err
}

// closedLoop has each caller make one call after another, and returns when the last is answered.
func closedLoop(conn *grpc.ClientConn, f flow, callers int, length time.Duration) (shots, error) {
	ctx, cancel := context.WithTimeout(context.Background(), length+patience)
	defer cancel()
	made := make([]shots, callers)
	err := drive(make([]int, callers), length, unlimited, func(caller, _ int) error {
		start := time.Now()
		spent, err := f.call(ctx, conn)
		made[caller] = append(made[caller], shot{latency: time.Since(start), spent: spent})
		return err
	})
	return slices.Concat(made...), err
}
