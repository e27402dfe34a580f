package concurrency

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/grpcguard/grpcguard/limiter"
	"github.com/grpcguard/grpcguard/observe"
)

// watch offers the gauges of limit until stop is first called.
func watch(observer observe.Observer, limit *limiter.Concurrency) (stop func()) {
	if observer == nil {
		return func() {}
	}
	stops := []func(){
		observer.Watch(observe.InFlight, func() float64 { inFlight, _ := limit.Load(); return float64(inFlight) }),
		observer.Watch(observe.Queued, func() float64 { _, queued := limit.Load(); return float64(queued) }),
		observer.Watch(observe.ConcurrencyLimit, func() float64 { return float64(limit.Limit()) }),
	}
	return sync.OnceFunc(func() {
		for _, stop := range stops {
			stop()
		}
	})
}

// report tells how a request for a permit ended. A duplicate that takes its permit again is not admitted twice.
func (c *call) report(ctx context.Context, asked time.Time, err error) {
	event := observe.Event{Kind: observe.Shed, Method: c.from.methods.Get(c.method).Name}
	switch {
	case err == nil && c.counted:
		return
	case err == nil:
		event.Kind, event.Duration, c.counted = observe.Admitted, time.Since(asked), true
	case errors.Is(err, ctx.Err()):
		event.Kind = observe.Abandoned
	}
	c.from.observer.Observe(ctx, event)
}
