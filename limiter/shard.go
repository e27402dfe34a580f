package limiter

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	// keysPerShard is about how many keys a shard holds when the limiter has MaxKeys of them.
	// A rebuild pauses the takes of one shard, so small shards keep that pause short.
	keysPerShard = 4096
	maxShards    = 4096
	// minSlots is the size of the smallest table.
	minSlots = 16
	// overflowSize is the number of overflow buckets in a shard.
	overflowSize = 1024

	// linger is how long a full bucket is kept while there is room, so that a
	// caller within its limit is not dropped and added again for each call.
	linger = 10 * time.Second
)

// A shard holds some of the buckets of a [Keyed]. A take on a key that has a bucket needs no lock.
// Adding a key, refunding, and rebuilding the table hold mu.
type shard struct {
	table atomic.Pointer[table] // nil until the first key arrives
	// meter is the limit in force. It is replaced under mu, after the old buckets are frozen and
	// before the new ones are published.
	meter atomic.Pointer[meter]
	// refunded is the running total, in ticks, of refunds to the shard's buckets. It is written under mu.
	refunded atomic.Uint64

	mu      sync.Mutex    // guards the fields below, and adding to or replacing the table
	used    int           // slots of the table that hold a key
	sweptAt time.Duration // when the last sweep ran
	missed  int           // how often a new key has met MaxKeys since then
	// overflow is shared by the keys that arrive past MaxKeys. It is nil until one does.
	overflow *[overflowSize]state
	// previousMeter is the limit before the last change, for refunds of takes made under it.
	previousMeter *meter
}

// find returns the key's own bucket, if it has one.
func (sh *shard) find(key id) *state {
	if t := sh.table.Load(); t != nil {
		if s, found := t.probe(key); found {
			return &s.state
		}
	}
	return nil
}

// overflowBucket returns the key's overflow bucket, if the shard has ever overflowed.
func (sh *shard) overflowBucket(key id) *state {
	if sh.overflow == nil {
		return nil
	}
	return &sh.overflow[key.lo%overflowSize]
}

// place returns the key's bucket, and makes one if it has none. Past MaxKeys that is an overflow
// bucket. It takes the shard's lock, so it waits for any rebuild under way.
func (k *Keyed) place(sh *shard, key id) *state {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	if s := sh.find(key); s != nil {
		return s
	}

	now := time.Since(k.epoch)
	if k.keys.Load() >= k.maxKeys {
		// Try to make room. A sweep reads the whole table and may free nothing, so it runs
		// only once for many new keys, or once a second.
		if sh.missed++; sh.missed > sh.used/4 || now-sh.sweptAt >= time.Second {
			k.sweep(sh, now, 0)
		}
	}
	if k.keys.Add(1) > k.maxKeys {
		k.keys.Add(-1)
		if sh.overflow == nil {
			sh.overflow = new([overflowSize]state)
		}
		return sh.overflowBucket(key)
	}
	if sh.crowded() || now-sh.sweptAt >= linger {
		k.sweep(sh, now, linger)
	}

	// A new bucket is full as of now, not as of time 0, so that a sweep does not think it long idle.
	// The key may have been spending from its overflow bucket, so it starts no fuller than that.
	fullAt := sh.meter.Load().ticks(now)
	if s := sh.overflowBucket(key); s != nil {
		fullAt = max(fullAt, s.fullAt.Load())
	}
	sh.used++
	return sh.table.Load().add(key, fullAt)
}

func (sh *shard) slots() table {
	if t := sh.table.Load(); t != nil {
		return *t
	}
	return nil
}

// crowded reports whether the table must grow before it takes another key.
func (sh *shard) crowded() bool { return sh.used >= len(sh.slots())*3/4 }

// sweep drops the buckets that have been full for at least idle, by copying the others to a new
// table with twice as many slots as keys. That is also how a table grows. The caller holds sh.mu.
func (k *Keyed) sweep(sh *shard, now, idle time.Duration) {
	sh.sweptAt, sh.missed = now, 0
	old := sh.slots()
	keepFrom := uint64(0)
	if now >= idle {
		keepFrom = sh.meter.Load().ticks(now-idle) + 1
	}

	live := 0
	for i := range old {
		if old[i].hi.Load() != 0 && old[i].fullAt.Load() >= keepFrom {
			live++
		}
	}
	if live == sh.used && !sh.crowded() {
		return
	}

	// Until a bucket is frozen, a take can make it worth keeping, so live is only an estimate.
	kept := old.freeze(keepFrom, live)
	fresh := make(table, max(2*len(kept), minSlots))
	for _, from := range kept {
		to := fresh.add(from.id(), from.fullAt)
		if hintedUntil := from.hintedUntil.Load(); hintedUntil != 0 {
			to.hintedUntil.Store(hintedUntil)
			to.lateHintedUntil.Store(from.lateHintedUntil.Load())
		}
	}
	sh.table.Store(&fresh)
	k.keys.Add(int64(len(kept) - sh.used))
	sh.used = len(kept)
}

// setMeter moves the shard's buckets to another limit. It drops their lines of refused callers,
// because those turns were worked out from the old rate.
func (sh *shard) setMeter(m *meter, epoch time.Time) {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	old, slots := sh.meter.Load(), sh.slots()
	kept := slots.freeze(0, sh.used)
	if frozen := sh.overflow; frozen != nil {
		sh.overflow = new([overflowSize]state)
		for i := range frozen {
			fullAt := frozen[i].fullAt.Swap(moved)
			sh.overflow[i].fullAt.Store(m.carry(old, time.Since(epoch), fullAt))
		}
	}
	sh.previousMeter = old
	sh.meter.Store(m)
	if slots == nil {
		return
	}
	fresh, now := make(table, len(slots)), time.Since(epoch)
	for _, from := range kept {
		fresh.add(from.id(), m.carry(old, now, from.fullAt))
	}
	sh.table.Store(&fresh)
}
