package dedupe

import "sync/atomic"

const (
	// A caller looks for a counter of its own among this many, which share a cache line.
	counterChoices = 4
	// newcomerShare is the part of MaxBytes that callers without a counter may fill, in eighths.
	newcomerShare = 7
)

// quota counts a MemoryStore's bytes, overall and for each caller, in fixed memory.
type quota struct {
	caps    MemoryConfig
	all     atomic.Int64
	callers [1 << 16]struct {
		bytes  atomic.Int64
		holder atomic.Uint64 // The hash of the caller that has the counter.
	}
}

// find returns a caller's own counter, or else a free one, or else one to share.
func (q *quota) find(hash uint64) (counter uint16, own, free bool) {
	counter = uint16(hash)
	for choice := range uint16(counterChoices) {
		i := uint16(hash) ^ choice
		if q.callers[i].holder.Load() == hash {
			return i, true, false
		}
		if !free && q.callers[i].bytes.Load() == 0 {
			counter, free = i, true
		}
	}
	return counter, false, free
}

// tally is one shard's changes to the quota, for one caller at a time. It passes them on in
// lumps, because a counter that every call writes would be the slowest part of the store.
// All shards together hold back less than a hundredth of a cap.
type tally struct {
	quota  *quota
	bytes  int64
	caller uint16
}

// admit counts a new record for the caller with this hash, unless that would pass a cap.
func (t *tally) admit(hash uint64, bytes int64) (counter uint16, ok bool) {
	q := t.quota
	counter, own, free := q.find(hash)
	room := q.caps.MaxBytes
	if !own {
		room = room / 8 * newcomerShare
	}
	if q.all.Load()+bytes > room || q.callers[counter].bytes.Load()+bytes > q.caps.MaxBytesPerCaller {
		return 0, false
	}
	t.add(counter, bytes)
	if free {
		q.callers[counter].holder.Store(hash)
	}
	if q.callers[counter].bytes.Load() == 0 {
		t.flush() // So that it no longer looks free.
	}
	return counter, true
}

func (t *tally) add(caller uint16, bytes int64) {
	if caller != t.caller {
		t.flush()
	}
	t.caller, t.bytes = caller, t.bytes+bytes
	if caps := &t.quota.caps; max(t.bytes, -t.bytes) > min(caps.MaxBytes, caps.MaxBytesPerCaller)/(128*memoryShards) {
		t.flush()
	}
}

func (t *tally) flush() {
	if t.bytes != 0 {
		t.quota.all.Add(t.bytes)
		t.quota.callers[t.caller].bytes.Add(t.bytes)
		t.bytes = 0
	}
}
