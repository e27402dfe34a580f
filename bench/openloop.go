package main

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// A shot is one call of an open loop. Its times count from when it was due, so a slow generator hides nothing.
type shot struct {
	due, lag, latency time.Duration
	good              bool // answered without error, within the deadline
}

type shots []shot

// openLoop makes calls at a fixed rate, whatever becomes of the earlier ones.
type openLoop struct {
	rate     int
	deadline time.Duration
	shots    shots
}

func newOpenLoop(rate int, length, deadline time.Duration) *openLoop {
	return &openLoop{rate, deadline, make(shots, int(length.Seconds()*float64(rate)))}
}

// run fails if a call ends in anything but a reply, a refusal or a timeout.
func (l *openLoop) run(call func(context.Context) error) error {
	var calls sync.WaitGroup
	failed, fail := context.WithCancelCause(context.Background())
	defer fail(nil)
	start := time.Now()
	for i := range l.shots {
		s := &l.shots[i]
		s.due = time.Duration(i) * time.Second / time.Duration(l.rate)
		due := start.Add(s.due)
		time.Sleep(time.Until(due))
		calls.Go(func() {
			ctx, cancel := context.WithDeadline(context.Background(), due.Add(l.deadline))
			defer cancel()
			s.lag = time.Since(due)
			err := call(ctx)
			s.latency = time.Since(due)
			s.good = err == nil && s.latency <= l.deadline
			if code := status.Code(err); code != codes.OK && code != codes.Unavailable && code != codes.DeadlineExceeded {
				fail(fmt.Errorf("call %d: %w", i, err))
			}
		})
	}
	calls.Wait()
	return context.Cause(failed)
}

// onTime is the share of the calls that were sent within lag of when they were due.
func (all shots) onTime(lag time.Duration) float64 {
	sent := 0
	for _, s := range all {
		if s.lag <= lag {
			sent++
		}
	}
	return float64(sent) / float64(len(all))
}

// goodIn returns the good calls that were answered in a span.
func (all shots) goodIn(from, to time.Duration) (good shots) {
	for _, s := range all {
		if end := s.due + s.latency; s.good && end >= from && end < to {
			good = append(good, s)
		}
	}
	return good
}

// quantile returns a latency in seconds, or NaN if there are no calls.
func (all shots) quantile(q float64) float64 {
	if len(all) == 0 {
		return math.NaN()
	}
	latencies := make([]float64, len(all))
	for i, s := range all {
		latencies[i] = s.latency.Seconds()
	}
	slices.Sort(latencies)
	return latencies[int(q*float64(len(all)-1))]
}
