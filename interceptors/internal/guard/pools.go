package guard

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"

	"github.com/grpcguard/grpcguard/interceptors/internal/methods"
	"github.com/grpcguard/grpcguard/limiter"
	"github.com/grpcguard/grpcguard/observe"
)

// maxPools is the number of pools past which further methods that no proto describes share one.
// A server gives a unary interceptor only the methods that it has registered, so none should get there.
const maxPools = 1000

// pools holds an adaptive limit for each pool that has had a call. Pools are kept by name,
// outside the policy, so that what they have learned outlives a change of policy.
type pools struct {
	ceiling  int
	config   limiter.ConcurrencyConfig
	observer observe.PoolObserver // Nil if the Observer is not one.

	// byName is replaced, never changed, so neither a call nor a gauge takes a lock to read it.
	byName atomic.Pointer[map[string]pool]
	mu     sync.Mutex // Held to add a pool, and to close.
	closed bool
}

type pool struct {
	limit   *limiter.Concurrency
	unwatch func()
}

func newPools(cfg AdmissionConfig) (*pools, error) {
	p := &pools{ceiling: cfg.ceiling(), config: limiter.ConcurrencyConfig{
		Adaptive: true, MinInFlight: cfg.MinInFlight, MaxQueue: cfg.MaxQueue, MaxWait: cfg.MaxWait,
	}}
	p.observer, _ = cfg.Observer.(observe.PoolObserver)
	p.byName.Store(&map[string]pool{})

	// A bad setting must fail at start-up, and not at a pool's first call.
	if _, err := limiter.NewConcurrency(p.ceiling, p.config); err != nil {
		return nil, err
	}
	return p, nil
}

// admit is limiter.Concurrency.Admit in the work's pool.
func (p *pools) admit(ctx context.Context, m *methods.Method, work limiter.Work) (_ limiter.Permit, err error) {
	known := *p.byName.Load()
	found, ok := known[work.Pool]
	if !ok && len(known) >= maxPools {
		work.Pool = m.PoolName()
		found, ok = known[work.Pool]
	}
	if !ok {
		if found, err = p.add(work.Pool, m.PoolName()); err != nil {
			return limiter.Permit{}, err
		}
	}
	return found.limit.Admit(ctx, work)
}

// add creates a pool, unless another call just has. Its gauges go by label.
func (p *pools) add(name, label string) (pool, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return pool{}, limiter.ErrClosed
	}
	known := *p.byName.Load()
	if found, ok := known[name]; ok {
		return found, nil
	}
	limit, err := limiter.NewConcurrency(p.ceiling, p.config)
	if err != nil {
		return pool{}, err
	}
	added := pool{limit: limit, unwatch: func() {}}
	if p.observer != nil {
		watch := func(gauge observe.Gauge, read func() float64) func() { return p.observer.WatchPool(gauge, label, read) }
		added.unwatch = watchLevels(watch, func() levels { return levelsOf(limit) })
	}
	grown := maps.Clone(known)
	grown[name] = added
	p.byName.Store(&grown)
	return added, nil
}

// close sheds the queued calls and all later ones.
func (p *pools) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	for _, pool := range *p.byName.Load() {
		pool.unwatch()
		pool.limit.Close()
	}
}
