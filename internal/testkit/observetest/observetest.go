// Package observetest records what the code under test observes.
package observetest

import (
	"context"
	"sync"

	"github.com/grpcguard/grpcguard/observe"
)

// Recorder is an observe.Observer that keeps everything. Its zero value is ready to use.
type Recorder struct {
	mu     sync.Mutex
	events []observe.Event
	gauges map[observe.Gauge]func() float64
}

// Observe implements observe.Observer.
func (r *Recorder) Observe(_ context.Context, event observe.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events = append(r.events, event)
}

// Watch implements observe.Observer, for one source of each gauge.
func (r *Recorder) Watch(gauge observe.Gauge, read func() float64) (stop func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.gauges == nil {
		r.gauges = map[observe.Gauge]func() float64{}
	}
	r.gauges[gauge] = read
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.gauges, gauge)
	}
}

// Events returns the events of one kind, in order.
func (r *Recorder) Events(kind observe.Kind) (events []observe.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, event := range r.events {
		if event.Kind == kind {
			events = append(events, event)
		}
	}
	return events
}

// Level reads a gauge, and reports whether it is being watched.
func (r *Recorder) Level(gauge observe.Gauge) (level float64, watched bool) {
	r.mu.Lock()
	read := r.gauges[gauge]
	r.mu.Unlock()
	if read == nil {
		return 0, false
	}
	return read(), true
}
