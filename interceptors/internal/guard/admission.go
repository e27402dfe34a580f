package guard

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/grpcguard/grpcguard/interceptors/internal/methods"
	"github.com/grpcguard/grpcguard/internal/setting"
	"github.com/grpcguard/grpcguard/limiter"
	"github.com/grpcguard/grpcguard/observe"
)

// AdmissionConfig has the fields of concurrency.Config, which documents them and converts to it.
type AdmissionConfig struct {
	Adaptive            bool
	MaxInFlight         int
	MinInFlight         int
	MaxQueue            int
	MaxWait             time.Duration
	Weights             map[string]int
	LimitInfrastructure bool
	Observer            observe.Observer
}

// admission is the guard that limits how many handlers run at once. A nil admission limits nothing.
type admission struct {
	limit               *limiter.Concurrency
	limitInfrastructure bool
	observer            observe.Observer
	close               func()
}

// newAdmission puts the methods' weights in p. It returns nil if cfg asks for no limit.
// What it does not check itself, package limiter does.
func newAdmission(cfg AdmissionConfig, p *policy) (_ *admission, err error) {
	ceiling := 0
	if cfg.Adaptive {
		ceiling = limiter.DefaultMaxInFlight
	}
	switch err := setting.Default("MaxInFlight", &cfg.MaxInFlight, ceiling); {
	case err != nil:
		return nil, err
	case cfg.MaxInFlight > 0:
	case cfg.MinInFlight != 0:
		return nil, errors.New("MinInFlight has no effect without Adaptive")
	case cfg.MaxQueue != 0 || cfg.MaxWait != 0 || len(cfg.Weights) > 0:
		return nil, errors.New("MaxQueue, MaxWait and Weights have no effect without MaxInFlight or Adaptive")
	default:
		return nil, nil
	}
	if p.weights, err = cfg.weights(p.methods); err != nil {
		return nil, fmt.Errorf("Weights: %w", err) //nolint:staticcheck // It begins with the field's name.
	}
	a := &admission{limitInfrastructure: cfg.LimitInfrastructure, observer: cfg.Observer}
	if a.limit, err = limiter.NewConcurrency(cfg.MaxInFlight, limiter.ConcurrencyConfig{
		MaxQueue: cfg.MaxQueue, MaxWait: cfg.MaxWait, Adaptive: cfg.Adaptive, MinInFlight: cfg.MinInFlight,
	}); err != nil {
		return nil, err
	}
	stops := append(a.watch(), a.limit.Close)
	a.close = sync.OnceFunc(func() {
		for _, stop := range stops {
			stop()
		}
	})
	return a, nil
}

func (cfg AdmissionConfig) weights(table methods.Table) (map[*methods.Method]int, error) {
	weights := map[*methods.Method]int{}
	for name, weight := range cfg.Weights {
		m, err := table.Find(name)
		switch {
		case err != nil:
			return nil, err
		case m.Streams():
			return nil, fmt.Errorf("%s is a stream, and streams hold no permit", m.Name)
		case weight < 1 || weight > cfg.MaxInFlight:
			return nil, fmt.Errorf("%s must weigh from 1 to MaxInFlight (%d), not %d", m.Name, cfg.MaxInFlight, weight)
		}
		weights[m] = weight
	}
	return weights, nil
}

// watch offers the limit's gauges, and returns the functions that withdraw them.
func (a *admission) watch() []func() {
	if a.observer == nil {
		return nil
	}
	return []func(){
		a.observer.Watch(observe.InFlight, func() float64 { inFlight, _ := a.limit.Load(); return float64(inFlight) }),
		a.observer.Watch(observe.Queued, func() float64 { _, queued := a.limit.Load(); return float64(queued) }),
		a.observer.Watch(observe.ConcurrencyLimit, func() float64 { return float64(a.limit.Limit()) }),
	}
}

// admit gives the call its permit, unless it is exempt. Its error is a refusal, or the caller's leaving.
func (a *admission) admit(c *Call) error {
	if a == nil || !a.limitInfrastructure && methods.Infrastructure(c.fullMethod) {
		return nil
	}
	c.permit = &permit{from: a, ctx: c.ctx, method: c.method.Name, weight: max(c.policy.weights[c.method], 1)}
	return c.permit.Enter(c.ctx)
}
