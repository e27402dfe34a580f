package dedupe

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/grpcguard/grpcguard/internal/warn"
	"github.com/grpcguard/grpcguard/observe"
)

// Deduper runs the protocol over a Store. One serves a whole process, and is safe for
// concurrent use. Close it before its store.
type Deduper struct {
	store Store
	cfg   Config
	log   *warn.Logger
	epoch time.Time

	flights flightTable
	backlog backlog
	waiters atomic.Int64
	timeout atomic.Pointer[sharedTimeout]

	closing    chan struct{} // Closed when Close starts: no more work may begin.
	stopped    chan struct{} // Closed when Close has drained what it can.
	background sync.WaitGroup
	close      func() error
}

// New returns a Deduper that keeps its records in store.
func New(store Store, cfg Config) (*Deduper, error) {
	if store == nil {
		return nil, errors.New("dedupe: the store is nil")
	}
	if err := cfg.complete(); err != nil {
		return nil, fmt.Errorf("dedupe: %w", err)
	}
	d := &Deduper{
		store:   store,
		cfg:     cfg,
		log:     warn.New(cfg.Logger),
		epoch:   time.Now(),
		backlog: backlog{pending: map[flightKey][]*ending{}, added: make(chan struct{}, 1)},
		closing: make(chan struct{}),
		stopped: make(chan struct{}),
	}
	d.close = sync.OnceValue(d.drain)
	if cfg.Observer != nil {
		d.store = observedStore{store, d}
		stop := cfg.Observer.Watch(observe.Backlog, func() float64 { return float64(d.backlog.size.Load()) })
		d.background.Go(func() { <-d.stopped; stop() })
	}
	d.background.Go(d.keepLeases)
	d.background.Go(d.writeBacklog)
	return d, nil
}

// Close refuses new calls, and waits up to CloseTimeout for running work to end and for
// every outcome to reach the store. Work that is still running then is cancelled, and the
// error counts the keys that may become unknown.
func (d *Deduper) Close() error { return d.close() }

func (d *Deduper) drain() error {
	close(d.closing)
	// A flight joins the backlog before it lands, so counting in this order misses none.
	busy := func() bool { return len(d.flights.all()) > 0 || d.backlog.size.Load() > 0 }
	for start := d.now(); busy() && d.now()-start < d.cfg.CloseTimeout; {
		time.Sleep(5 * time.Millisecond)
	}
	running, unwritten := d.flights.all(), d.backlog.size.Load()
	for _, f := range running {
		f.cancel(errClosed)
	}
	close(d.stopped)
	d.background.Wait()
	if len(running) > 0 || unwritten > 0 {
		return fmt.Errorf("dedupe: closed with %d calls running and %d outcomes not stored; their keys may become unknown", len(running), unwritten)
	}
	return nil
}

func (d *Deduper) isClosing() bool {
	select {
	case <-d.closing:
		return true
	default:
		return false
	}
}

// now reads the monotonic clock.
func (d *Deduper) now() time.Duration { return time.Since(d.epoch) }

// sharedTimeout is the context of every store step that starts before a given time.
type sharedTimeout struct {
	ctx   context.Context
	until time.Duration
	_     context.CancelFunc // Never called: steps may be using ctx, and its timer frees it.
}

// stepContext returns a context for a store step that starts now. No caller can cancel
// it, and it lasts StoreTimeout or up to an eighth longer. Steps share it, because a
// timer for each would cost more than a step in memory does.
func (d *Deduper) stepContext(now time.Duration) context.Context {
	if shared := d.timeout.Load(); shared != nil && now < shared.until {
		return shared.ctx
	}
	until := now + d.cfg.StoreTimeout/8
	ctx, cancel := context.WithDeadline(context.Background(), d.epoch.Add(until+d.cfg.StoreTimeout))
	d.timeout.Store(&sharedTimeout{ctx, until, cancel})
	return ctx
}
