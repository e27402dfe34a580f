package limiter

import (
	"math/bits"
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

// id stands for a key. hi is never zero.
type id struct{ hi, lo uint64 }

// A slot holds no pointer, so the collector skips tables, and a take finds the
// key and its bucket with one cache miss.
type slot struct {
	hi atomic.Uint64 // zero while the slot is free; storing it publishes the rest
	lo uint64
	state
}

// A table is open-addressed and never full. Its slots are never reused, so it
// can be searched without a lock: keys leave only when it is rebuilt.
type table []slot

// home is where the search for a key starts, and most often ends.
func (t table) home(key id) uint64 {
	i, _ := bits.Mul64(key.hi, uint64(len(t)))
	return i
}

// probe returns the key's slot, or else the free slot where it belongs.
func (t table) probe(key id) (s *slot, found bool) {
	for i := t.home(key); ; {
		s = &t[i]
		switch hi := s.hi.Load(); {
		case hi == key.hi && s.lo == key.lo:
			return s, true
		case hi == 0:
			return s, false
		}
		if i++; i == uint64(len(t)) {
			i = 0
		}
	}
}

func (t table) add(key id, full uint64) *state {
	s, _ := t.probe(key)
	s.lo = key.lo
	s.full.Store(full)
	s.hi.Store(key.hi)
	return &s.state
}

type shard struct {
	table atomic.Pointer[table]
	// refunded is the running total, in ticks, of refunds to the shard's buckets. It is written under mu.
	refunded atomic.Uint64

	mu       sync.Mutex // guards the rest, and adding to or replacing the table
	used     int        // slots in the table
	swept    time.Duration
	missed   int // keys that found no room since the sweep
	overflow *[overflowSize]state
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
	full := k.meter.ticks(now)
	if s := sh.shared(key); s != nil {
		full = max(full, s.full.Load())
	}
	sh.used++
	return sh.table.Load().add(key, full)
}

// crowded reports whether the table must grow before it takes another key.
func (sh *shard) crowded() bool {
	t := sh.table.Load()
	return t == nil || sh.used >= len(*t)*3/4
}

// sweep rebuilds the table, half empty, without the buckets that have been full
// for idle. The caller holds sh.mu.
func (k *Keyed) sweep(sh *shard, now, idle time.Duration) {
	sh.swept, sh.missed = now, 0
	var old table
	if t := sh.table.Load(); t != nil {
		old = *t
	}
	keepFrom := uint64(0)
	if now >= idle {
		keepFrom = k.meter.ticks(now-idle) + 1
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

	// Freezing a bucket sends its takers to the lock, and from there to the new
	// table. They can revive buckets until then, so the count is taken again.
	type survivor struct {
		*slot
		full uint64
	}
	kept := make([]survivor, 0, live)
	for i := range old {
		if s := &old[i]; s.hi.Load() != 0 {
			if full := s.full.Swap(moved); full >= keepFrom {
				kept = append(kept, survivor{s, full})
			}
		}
	}
	fresh := make(table, max(2*len(kept), minSlots))
	for _, from := range kept {
		to := fresh.add(id{from.hi.Load(), from.lo}, from.full)
		if promised := from.promised.Load(); promised != 0 {
			to.promised.Store(promised)
			to.standby.Store(from.standby.Load())
		}
	}
	sh.table.Store(&fresh)
	k.keys.Add(int64(len(kept) - sh.used))
	sh.used = len(kept)
}
