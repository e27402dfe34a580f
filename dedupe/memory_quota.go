package dedupe

import "sync/atomic"

// quota counts a MemoryStore's bytes, overall and by a hash of the caller.
type quota struct {
	caps    MemoryConfig
	all     atomic.Int64
	callers [1 << 16]atomic.Int64
}

// tally is one shard's changes to the quota, for one caller at a time. It passes them on in
// lumps, because a counter that every call writes would be the slowest part of the store.
// All shards together hold back less than a hundredth of a cap.
type tally struct {
	quota  *quota
	bytes  int64
	caller uint16
}

// admit counts a new record, unless that would pass a cap.
func (t *tally) admit(caller uint16, bytes int64) bool {
	q := t.quota
	if q.all.Load()+bytes > q.caps.MaxBytes || q.callers[caller].Load()+bytes > q.caps.MaxBytesPerCaller {
		return false
	}
	t.add(caller, bytes)
	return true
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
		t.quota.callers[t.caller].Add(t.bytes)
		t.bytes = 0
	}
}
