package telemetry

import (
	"context"
	"maps"
	"slices"
	"sync"

	"go.opentelemetry.io/otel/metric"

	"github.com/grpcguard/grpcguard/observe"
)

// gauge reads its sources when metrics are collected. With none, it reports nothing.
type gauge struct {
	combine func(a, b float64) float64

	mu      sync.Mutex
	sources map[*source]struct{}
}

type source struct{ read func() float64 }

// Watch implements observe.Observer.
func (o *Observer) Watch(name observe.Gauge, read func() float64) (stop func()) {
	g, s := o.gauges[name], &source{read}
	if g == nil {
		return func() {}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.sources[s] = struct{}{}
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.sources, s)
	}
}

func (g *gauge) collect(_ context.Context, observer metric.Float64Observer) error {
	g.mu.Lock()
	sources := slices.Collect(maps.Keys(g.sources))
	g.mu.Unlock()
	if len(sources) == 0 {
		return nil
	}
	value := sources[0].read()
	for _, s := range sources[1:] {
		value = g.combine(value, s.read())
	}
	observer.Observe(value)
	return nil
}
