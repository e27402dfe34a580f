package telemetry

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/grpcguard/grpcguard/observe"
)

const (
	prefix = "grpcguard."
	// maxSeries bounds the label sets that are kept ready. Further ones are built for each event.
	maxSeries = 4096
)

// Config configures an Observer. The zero value is ready to use.
type Config struct {
	// MeterProvider gets the metrics. The default is the global one.
	MeterProvider metric.MeterProvider
}

// Observer is an observe.PoolObserver. One can serve all the servers and clients of a process.
type Observer struct {
	recorders          map[observe.Kind]*recorder
	gauges, poolGauges gauges

	labels atomic.Pointer[map[series]*labels] // Replaced, never changed, so an event takes no lock.
	adding sync.Mutex
}

var _ observe.PoolObserver = (*Observer)(nil)

// recorder is a report with its instruments, which are nil where it has none.
type recorder struct {
	report
	count metric.Int64Counter
	time  metric.Float64Histogram
}

type series struct {
	kind           observe.Kind
	method, detail string
	pool, priority string
}

// labels holds one series' attributes in each form that OpenTelemetry takes them.
type labels struct {
	list   []attribute.KeyValue
	add    []metric.AddOption
	record []metric.RecordOption
}

// New returns an Observer.
func New(cfg Config) (*Observer, error) {
	if cfg.MeterProvider == nil {
		cfg.MeterProvider = otel.GetMeterProvider()
	}
	meter := cfg.MeterProvider.Meter("github.com/grpcguard/grpcguard/interceptors/telemetry")
	o := &Observer{recorders: map[observe.Kind]*recorder{}}
	o.labels.Store(&map[series]*labels{})

	var errs []error
	for kind, report := range reports {
		r := &recorder{report: report}
		var counterErr, histogramErr error
		if c := report.counter; c.name != "" {
			r.count, counterErr = meter.Int64Counter(prefix+c.name, metric.WithDescription(c.description))
		}
		if h := report.histogram; h.name != "" {
			r.time, histogramErr = meter.Float64Histogram(prefix+h.name,
				metric.WithDescription(h.description), metric.WithUnit("s"), metric.WithExplicitBucketBoundaries(bounds...))
		}
		o.recorders[kind], errs = r, append(errs, counterErr, histogramErr)
	}
	var totalsErr, poolsErr error
	o.gauges, totalsErr = newGauges(meter, levels)
	o.poolGauges, poolsErr = newGauges(meter, poolLevels)
	if err := errors.Join(append(errs, totalsErr, poolsErr)...); err != nil {
		return nil, fmt.Errorf("telemetry: %w", err)
	}
	return o, nil
}

// Observe implements observe.Observer.
func (o *Observer) Observe(ctx context.Context, event observe.Event) {
	r := o.recorders[event.Kind]
	if r == nil {
		return
	}
	labels := o.labelsOf(r, series{event.Kind, event.Method, event.Detail, event.Pool, event.Priority})
	if r.count != nil {
		r.count.Add(ctx, 1, labels.add...)
	}
	if r.ifWaited && event.Duration == 0 {
		return
	}
	if r.time != nil {
		r.time.Record(ctx, event.Duration.Seconds(), labels.record...)
	}
	if r.spanEvent == "" {
		return
	}
	if span := trace.SpanFromContext(ctx); span.IsRecording() {
		attributes := slices.Clip(labels.list)
		if event.Duration > 0 {
			attributes = append(attributes, attribute.Float64("wait_seconds", event.Duration.Seconds()))
		}
		span.AddEvent(prefix+r.spanEvent, trace.WithAttributes(attributes...))
	}
}

func (o *Observer) labelsOf(r *recorder, s series) *labels {
	known := *o.labels.Load()
	if l := known[s]; l != nil {
		return l
	}
	l := new(labels)
	for _, label := range [][2]string{{"method", s.method}, {"outcome", r.outcome}, {r.detail, s.detail}, {"pool", s.pool}, {"priority", s.priority}} {
		if label[0] != "" && label[1] != "" {
			l.list = append(l.list, attribute.String(label[0], label[1]))
		}
	}
	set := metric.WithAttributes(l.list...)
	l.add, l.record = []metric.AddOption{set}, []metric.RecordOption{set}

	if len(known) < maxSeries {
		o.adding.Lock()
		defer o.adding.Unlock()
		grown := maps.Clone(*o.labels.Load())
		grown[s] = l
		o.labels.Store(&grown)
	}
	return l
}
