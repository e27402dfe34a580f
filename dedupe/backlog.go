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
	// The backlog holds at most this many endings, and this many bytes of outcomes. Endings that
	// only undo a failed claim may fill half of it. An outage makes one of those for each refused
	// call, and they must not crowd out the outcomes of work that has run.
	maxBacklog      = 20_000
	maxBacklogBytes = 256 << 20

	backlogInterval = 100 * time.Millisecond
	backlogWriters  = 64
)

// backlog holds the endings (the store steps that end a claim) that the store has not
// acknowledged. They are tried again in the background, so that a short outage of the store
// does not lose an outcome or leave a key unknown.
type backlog struct {
	size  atomic.Int64  // The number of endings. Every call reads it, without the lock.
	added chan struct{} // Wakes writeBacklog.

	mu      sync.Mutex
	pending map[flightKey][]*ending // Copied on write, slices and endings alike, so they can be read after unlocking.
	bytes   int                     // The size of the pending outcomes.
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

// replace swaps old for next, or removes it if next is nil, unless another goroutine has
// already replaced or removed old.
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

// flushBacklog writes the endings that wait under key. A retry calls it before it claims the key,
// so that it does not find the key unknown while this process still holds the real outcome.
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

// retryEnding sends an ending again, and takes it out of the backlog once the store has settled it.
//
// ErrNotOwner usually settles it, since the record is gone or another run has it. But an ending
// that undoes a failed claim can overtake that claim on the way to the store. So it stays for
// one more StoreTimeout, in which the claim can arrive, and is then sent a last time.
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

// writeBacklog retries the backlog at intervals while it has endings, until the Deduper is closed.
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

// retryBacklog sends each ending that is due, and drops those whose records have expired anyway.
// After a few failures it takes the store to be still down, and stops. The map's order is random,
// so an ending that always fails cannot block the others.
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
