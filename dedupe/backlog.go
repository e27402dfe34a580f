package dedupe

import (
	"context"
	"errors"
	"maps"
	"slices"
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
	size  atomic.Int64 // Of endings. It is read without the lock on every call.
	added chan struct{}

	mu      sync.Mutex
	pending map[flightKey][]*ending // The slices and their endings are replaced, never changed.
	bytes   int
}

// postpone queues an ending. If there is no room, its key is left to become unknown, which is safe.
func (d *Deduper) postpone(key flightKey, e ending) {
	b, room := &d.backlog, int64(maxBacklog)
	if e.mayBeEarly {
		room /= 2
	}
	e.cause, e.notAfter = nil, time.Now().Add(e.lease.Duration+e.lease.TTL)

	b.mu.Lock()
	fits := b.size.Load() < room && b.bytes+len(e.outcome) <= maxBacklogBytes
	if fits {
		b.pending[key] = append(slices.Clip(b.pending[key]), &e)
		b.bytes += len(e.outcome)
		b.size.Add(1)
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

// replace swaps old for next, or removes it if next is nil, unless another goroutine has done either.
func (b *backlog) replace(key flightKey, old, next *ending) {
	b.mu.Lock()
	defer b.mu.Unlock()
	endings := slices.Clone(b.pending[key])
	i := slices.Index(endings, old)
	if i < 0 {
		return
	}
	if next != nil {
		endings[i] = next
	} else {
		endings = slices.Delete(endings, i, i+1)
		b.bytes -= len(old.outcome)
		b.size.Add(-1)
	}
	if b.pending[key] = endings; len(endings) == 0 {
		delete(b.pending, key)
	}
}

// flushBacklog writes the endings that wait under key. A retry that reaches this
// process thus never mistakes a key for unknown while the truth is in the queue.
func (d *Deduper) flushBacklog(ctx context.Context, key flightKey) error {
	b := &d.backlog
	if b.size.Load() == 0 {
		return nil
	}
	b.mu.Lock()
	endings := b.pending[key]
	b.mu.Unlock()
	for _, e := range endings {
		if err := d.retryEnding(ctx, key, e); err != nil {
			return err
		}
	}
	return nil
}

func (d *Deduper) retryEnding(ctx context.Context, key flightKey, e *ending) error {
	sent := time.Now()
	err := d.write(ctx, e)
	early := e.mayBeEarly && errors.Is(err, ErrNotOwner)
	switch {
	case early && e.lastLook.IsZero():
		again := *e
		again.lastLook = time.Now().Add(d.cfg.StoreTimeout)
		d.backlog.replace(key, e, &again)
	case early && sent.Before(e.lastLook):
	case err == nil || errors.Is(err, ErrNotOwner):
		d.backlog.replace(key, e, nil)
	default:
		return err
	}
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
		case <-d.life.Done():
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
	for key, endings := range pending {
		if failures.Load() >= backlogWriters/8 {
			break
		}
		for _, e := range endings {
			switch now := time.Now(); {
			case now.After(e.notAfter):
				d.backlog.replace(key, e, nil)
			case !now.Before(e.lastLook):
				writers.Go(func() error {
					err := d.retryEnding(d.life, key, e)
					if err != nil {
						failures.Add(1)
					}
					return err
				})
			}
		}
	}
	if err := writers.Wait(); err != nil {
		d.log.Warn(context.Background(), "dedupe: the store still refuses postponed outcomes", warn.Err(err))
	}
}
