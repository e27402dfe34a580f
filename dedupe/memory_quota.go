package dedupe

import (
	"sync"
	"sync/atomic"

	"github.com/grpcguard/grpcguard/dedupe/internal/shrinkmap"
)

// callerOverhead is the most heap that one caller's entry in a quota takes. It counts against
// MaxBytes, so a flood of callers cannot grow the store past its cap.
const callerOverhead = 96

// callerID is a hash of a caller's name. A done record keeps it in place of the name, which
// would be a pointer. The hash's seed is secret, so nobody can choose a name that collides.
type callerID uint64

// quota counts a MemoryStore's bytes, in total and for each caller.
// Its locks are taken while a memoryShard is locked, and never the other way round.
type quota struct {
	caps   MemoryConfig
	total  atomic.Int64
	shards [memoryShards]quotaShard
}

type quotaShard struct {
	mu   sync.Mutex
	used shrinkmap.Map[callerID, int64] // The bytes of each caller that has records.
}

func (q *quota) lock(caller callerID) *quotaShard {
	shard := &q.shards[caller%memoryShards]
	shard.mu.Lock()
	return shard
}

// reserve counts the bytes of a new record and returns true, unless they would pass a cap.
func (q *quota) reserve(caller callerID, bytes int64) bool {
	shard := q.lock(caller)
	defer shard.mu.Unlock()
	used := shard.used.Get(caller)
	if used+bytes > q.caps.MaxBytesPerCaller {
		return false
	}
	cost, limit := bytes, q.caps.MaxBytes
	if used == 0 {
		// A new caller pays for its entry too, and may not use the last eighth.
		cost, limit = bytes+callerOverhead, limit-limit/8
	}
	for {
		total := q.total.Load()
		if total+cost > limit {
			return false
		}
		if q.total.CompareAndSwap(total, total+cost) {
			shard.used.Set(caller, used+bytes)
			return true
		}
	}
}

// adjust adds delta, which may be negative, to the bytes of a caller that has a record.
// It ignores the caps, because work that has run must be able to store its outcome.
func (q *quota) adjust(caller callerID, delta int64) {
	shard := q.lock(caller)
	defer shard.mu.Unlock()
	if used := shard.used.Get(caller) + delta; used > 0 {
		shard.used.Set(caller, used)
	} else {
		shard.used.Delete(caller)
		delta -= callerOverhead
	}
	q.total.Add(delta)
}
