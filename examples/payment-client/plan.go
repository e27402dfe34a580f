package main

import (
	"context"
	"fmt"
	"sync"
	"time"
)

// tolerance is how late a call may start and still count as on time.
const tolerance = 100 * time.Millisecond

// plan says how much load to offer.
type plan struct {
	orders      int
	concurrency int     // The most calls in flight.
	rate        float64 // Calls a second. With none, a call is due when there is room for it.
}

// pace says how well a plan's rate was kept.
type pace struct {
	late    int // Calls that started more than tolerance after they were due.
	worst   time.Duration
	wasFull bool // A call was late because too many were in flight.
}

// offer starts a call for each order until ctx ends, and returns when those have ended.
//
// The rate alone fixes when a call is due. A late call is never skipped and never moves the
// later ones, so latency that is counted from due hides none of the time that a slow server costs.
func (p plan) offer(ctx context.Context, call func(i int, due time.Time)) (kept pace) {
	var calls sync.WaitGroup
	defer calls.Wait()
	inFlight, start := make(chan struct{}, p.concurrency), time.Now()
	for i := range p.orders {
		var due time.Time
		if p.rate > 0 {
			due = start.Add(time.Duration(float64(i) / p.rate * float64(time.Second)))
			select {
			case <-time.After(time.Until(due)):
			case <-ctx.Done():
			}
		}
		full := len(inFlight) == cap(inFlight)
		select {
		case inFlight <- struct{}{}:
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
			break
		}
		if p.rate == 0 {
			due = time.Now()
		} else if lag := time.Since(due); lag > tolerance {
			kept = pace{late: kept.late + 1, worst: max(kept.worst, lag), wasFull: kept.wasFull || full}
		}
		calls.Go(func() {
			call(i, due)
			<-inFlight
		})
	}
	return kept
}

func (kept pace) describe(p plan) []string {
	if kept.late == 0 {
		return []string{fmt.Sprintf("%s orders a second, on schedule", formatRate(p.rate))}
	}
	cause := "this client ran short of CPU"
	if kept.wasFull {
		cause = fmt.Sprintf("-concurrency allows only %d in flight", p.concurrency)
	}
	return []string{
		fmt.Sprintf("COULD NOT KEEP UP with %s orders a second: %s", formatRate(p.rate), cause),
		fmt.Sprintf("%d started late, by up to %v; their latency includes that wait", kept.late, rounded(kept.worst)),
	}
}
