package limiter

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	keysPerShard = 4096 // at the cap; it bounds the pause of one rebuild
	maxShards    = 4096
	minSlots     = 16
	overflowSize = 1024 // in each shard

	// linger is how long a full bucket is kept while there is room, so that a
	// caller within its limit is not dropped and added again for each call.
	linger = 10 * time.Second
)

type shard struct {
	table atomic.Pointer[table]
	// meter is replaced under mu, after the old buckets are frozen and before the new ones are published.
	meter atomic.Pointer[meter]
	// refunded is the running total, in ticks, of refunds to the shard's buckets. It is written under mu.
	refunded atomic.Uint64

	mu       sync.Mutex // guards the rest, and adding to or replacing the table
	used     int        // slots in the table
	swept    time.Duration
	missed   int // keys that found no room since the sweep
	overflow *[overflowSize]state
	previous *meter // the one before meter
}

// find returns the key's own bucket, if it has one.
func (sh *shard) find(key id) *state {
	if t := sh.table.Load(); t != nil {
		(*t)[t.home(key)].fetch()
		if s, found := t.probe(key); found {
			return &s.state
		}
	}
	return nil
}

// shared returns the key's overflow bucket, if the shard has ever overflowed.
func (sh *shard) shared(key id) *state {
	if sh.overflow == nil {
		return nil
	}
	return &sh.overflow[key.lo%overflowSize]
}

// place finds or makes the key's bucket, after any rebuild under way.
func (k *Keyed) place(sh *shard, key id) *state {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	if s := sh.find(key); s != nil {
		return s
	}

	now := time.Since(k.epoch)
	if k.keys.Load() >= k.maxKeys {
		// A sweep may free nothing, so many newcomers must share the cost of each.
		if sh.missed++; sh.missed > sh.used/4 || now-sh.swept >= time.Second {
			k.sweep(sh, now, 0)
		}
	}
	if k.keys.Add(1) > k.maxKeys {
		k.keys.Add(-1)
		if sh.overflow == nil {
			sh.overflow = new([overflowSize]state)
		}
		return sh.shared(key)
	}
	if sh.crowded() || now-sh.swept >= linger {
		k.sweep(sh, now, linger)
	}

	// The key may have spent from its overflow bucket, and keeps that debt. A
	// bucket also starts no earlier than now, so that no sweep takes it for idle.
	full := sh.meter.Load().ticks(now)
	if s := sh.shared(key); s != nil {
		full = max(full, s.full.Load())
	}
	sh.used++
	return sh.table.Load().add(key, full)
}

func (sh *shard) slots() table {
	if t := sh.table.Load(); t != nil {
		return *t
	}
	return nil
}

// crowded reports whether the table must grow before it takes another key.
func (sh *shard) crowded() bool { return sh.used >= len(sh.slots())*3/4 }

// sweep rebuilds the table, half empty, without the buckets that have been full
// for idle. The caller holds sh.mu.
func (k *Keyed) sweep(sh *shard, now, idle time.Duration) {
	sh.swept, sh.missed = now, 0
	old := sh.slots()
	keepFrom := uint64(0)
	if now >= idle {
		keepFrom = sh.meter.Load().ticks(now-idle) + 1
	}

	live := 0
	for i := range old {
		if old[i].hi.Load() != 0 && old[i].full.Load() >= keepFrom {
			live++
		}
	}
	if live == sh.used && !sh.crowded() {
		return
	}

	// Takers can revive buckets until they are frozen, so the count is taken again.
	kept := old.freeze(keepFrom, live)
	fresh := make(table, max(2*len(kept), minSlots))
	for _, from := range kept {
		to := fresh.add(from.id(), from.full)
		if promised := from.promised.Load(); promised != 0 {
			to.promised.Store(promised)
			to.standby.Store(from.standby.Load())
		}
	}
	sh.table.Store(&fresh)
	k.keys.Add(int64(len(kept) - sh.used))
	sh.used = len(kept)
}

// setMeter moves the shard's buckets to another limit. Their lines stay behind,
// since those turns named the old limit's refills.
func (sh *shard) setMeter(m *meter, epoch time.Time) {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	old, slots := sh.meter.Load(), sh.slots()
	kept := slots.freeze(0, sh.used)
	if frozen := sh.overflow; frozen != nil {
		sh.overflow = new([overflowSize]state)
		for i := range frozen {
			full := frozen[i].full.Swap(moved)
			sh.overflow[i].full.Store(m.carry(old, time.Since(epoch), full))
		}
	}
	sh.previous = old
	sh.meter.Store(m)
	if slots == nil {
		return
	}
	fresh, now := make(table, len(slots)), time.Since(epoch)
	for _, from := range kept {
		fresh.add(from.id(), m.carry(old, now, from.full))
	}
	sh.table.Store(&fresh)
}
