package dedupe

import (
	"context"
	"errors"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/grpcguard/grpcguard/internal/warn"
)

const (
	// The backlog holds this many endings and bytes of outcomes. Undone claims may fill only
	// half, because an outage makes one for each refused call, and outcomes matter more.
	maxBacklog      = 20_000
	maxBacklogBytes = 256 << 20

	backlogInterval = 100 * time.Millisecond
	backlogWriters  = 64
)

// backlog holds the endings that the store did not acknowledge, until it does.
type backlog struct {
	size  atomic.Int64 // len(pending), read without the lock on every call.
	added chan struct{}

	mu sync.Mutex
	// A key has at most one ending, because each claim flushes it first. Endings are replaced, never changed.
	pending map[flightKey]*ending
	bytes   int
}

// postpone queues an ending. If there is no room, its key is left to become unknown, which is safe.
func (d *Deduper) postpone(key flightKey, e ending) {
	b, room := &d.backlog, maxBacklog
	if e.mayBeEarly {
		room /= 2
	}
	e.notAfter = d.now() + d.cfg.Lease + d.cfg.TTL

	b.mu.Lock()
	fits := len(b.pending) < room && b.bytes+len(e.outcome) <= maxBacklogBytes
	if fits {
		b.set(key, &e)
	}
	b.mu.Unlock()

	if !fits {
		d.log.Warn(context.Background(), "dedupe: too many outcomes await the store, so a key may become unknown")
		return
	}
	select {
	case b.added <- struct{}{}:
	default:
	}
}

// set puts e, or nothing, under key. The lock is held.
func (b *backlog) set(key flightKey, e *ending) {
	if old := b.pending[key]; old != nil {
		b.bytes -= len(old.outcome)
		delete(b.pending, key)
	}
	if e != nil {
		b.bytes += len(e.outcome)
		b.pending[key] = e
	}
	b.size.Store(int64(len(b.pending)))
}

// replace swaps old for next, unless another goroutine has dealt with old.
func (b *backlog) replace(key flightKey, old, next *ending) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.pending[key] == old {
		b.set(key, next)
	}
}

// flushBacklog writes the ending that waits under key, if any. A retry that reaches
// this process thus never mistakes a key for unknown while the truth is in the queue.
func (d *Deduper) flushBacklog(key flightKey) error {
	b := &d.backlog
	if b.size.Load() == 0 {
		return nil
	}
	b.mu.Lock()
	e := b.pending[key]
	b.mu.Unlock()
	if e == nil {
		return nil
	}
	return d.retryEnding(key, e)
}

func (d *Deduper) retryEnding(key flightKey, e *ending) error {
	var next *ending
	switch err := d.write(e); {
	case errors.Is(err, ErrNotOwner) && e.mayBeEarly:
		// Look once more, when a claim that this step overtook has had time to arrive.
		again := *e
		again.mayBeEarly, again.notBefore = false, d.now()+d.cfg.StoreTimeout
		next = &again
	case err != nil && !errors.Is(err, ErrNotOwner):
		return err
	}
	d.backlog.replace(key, e, next)
	return nil
}

func (d *Deduper) writeBacklog() {
	for {
		var due <-chan time.Time
		added := d.backlog.added
		if d.backlog.size.Load() > 0 {
			due, added = time.After(backlogInterval), nil
		}
		select {
		case <-added:
		case <-due:
			d.retryBacklog()
		case <-d.stopped:
			return
		}
	}
}

// retryBacklog tries each ending that is due, in random order, until it is plain that the store is still down.
func (d *Deduper) retryBacklog() {
	d.backlog.mu.Lock()
	pending := maps.Clone(d.backlog.pending)
	d.backlog.mu.Unlock()

	var writers errgroup.Group
	writers.SetLimit(backlogWriters)
	var failures atomic.Int64
	for key, e := range pending {
		if failures.Load() >= backlogWriters/8 {
			break
		}
		switch now := d.now(); {
		case now > e.notAfter:
			d.backlog.replace(key, e, nil)
		case now >= e.notBefore:
			writers.Go(func() error {
				err := d.retryEnding(key, e)
				if err != nil {
					failures.Add(1)
				}
				return err
			})
		}
	}
	if err := writers.Wait(); err != nil {
		d.log.Warn(context.Background(), "dedupe: the store still refuses postponed outcomes", warn.Err(err))
	}
}
