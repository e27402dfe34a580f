package dedupe

import (
	"container/heap"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"github.com/grpcguard/grpcguard/internal/expiry"
	"github.com/grpcguard/grpcguard/internal/setting"
)

const (
	// recordOverhead is the memory that a record takes beside its key or its outcome.
	recordOverhead = 288
	// expiryStep is how many records expiry deletes while it holds one shard's lock.
	expiryStep = 256
)

// MemoryConfig caps a MemoryStore. The zero value is safe.
//
// At a cap, new keys get ErrStoreFull. No live record is ever evicted, and work that holds
// a claim can always complete, so the outcomes of work in progress can pass the cap.
type MemoryConfig struct {
	// MaxBytes caps all records together. The default is 1 GiB.
	MaxBytes int64
	// MaxBytesPerCaller caps one caller's records, so that it cannot lock the others out.
	// The default is a quarter of MaxBytes. Callers are counted by a keyed hash, in
	// 65,536 counters, so a caller shares its cap with another only by rare chance.
	MaxBytesPerCaller int64
}

// MemoryStore is a Store for one process. Its records end with the process, and
// a key that is retried after a restart runs again.
type MemoryStore struct {
	cfg        MemoryConfig
	epoch      time.Time
	seed       maphash.Seed
	stopExpiry func()

	shards      [256]memoryShard
	bytes       atomic.Int64
	callerBytes [1 << 16]atomic.Int64
}

type memoryShard struct {
	mu       sync.Mutex
	records  map[ID]*memoryRecord
	byExpiry expiryHeap
	_        [24]byte // Fills a cache line.
}

type memoryRecord struct {
	id                ID
	fingerprint       Fingerprint
	owner             Token
	key               Key
	outcome           []byte
	leaseEnd, expires time.Duration
	position          int32  // In the shard's heap.
	caller            uint16 // In callerBytes.
}

// NewMemoryStore returns an empty store. Close stops its expiry of records.
func NewMemoryStore(cfg MemoryConfig) (*MemoryStore, error) {
	if err := errors.Join(
		setting.Default("MaxBytes", &cfg.MaxBytes, 1<<30),
		setting.Default("MaxBytesPerCaller", &cfg.MaxBytesPerCaller, cfg.MaxBytes/4),
	); err != nil {
		return nil, fmt.Errorf("dedupe: memory store: %w", err)
	}
	s := &MemoryStore{cfg: cfg, epoch: time.Now(), seed: maphash.MakeSeed()}
	for i := range s.shards {
		s.shards[i].records = map[ID]*memoryRecord{}
	}
	s.stopExpiry = expiry.Start(s.expire, nil)
	return s, nil
}

// Close stops the store's goroutine. It always returns nil.
func (s *MemoryStore) Close() error {
	s.stopExpiry()
	return nil
}

// Usage returns how many records the store holds, and the bytes that count against MaxBytes.
func (s *MemoryStore) Usage() (records int, bytes int64) {
	for i := range s.shards {
		s.shards[i].mu.Lock()
		records += len(s.shards[i].records)
		s.shards[i].mu.Unlock()
	}
	return records, s.bytes.Load()
}

// Claim implements Store.
func (s *MemoryStore) Claim(_ context.Context, claim Claim) (Record, error) {
	shard, r, now := s.lock(claim.ID)
	defer shard.mu.Unlock()
	switch {
	case r == nil:
		r = &memoryRecord{
			id: claim.ID, fingerprint: claim.Fingerprint, key: claim.Key,
			caller: uint16(maphash.String(s.seed, claim.Key.Caller)),
		}
		if !s.count(r, r.size()) {
			s.count(r, -r.size())
			return Record{}, ErrStoreFull
		}
		r.lease(claim.Lease, now)
		shard.records[r.id] = r
		heap.Push(&shard.byExpiry, r)
	case claim.TakeOver && r.state(now) == StateUnknown && r.fingerprint == claim.Fingerprint:
		r.lease(claim.Lease, now)
		heap.Fix(&shard.byExpiry, int(r.position))
	}
	return r.view(now), nil
}

// Renew implements Store.
func (s *MemoryStore) Renew(_ context.Context, lease Lease) error {
	return s.update(lease, func(shard *memoryShard, r *memoryRecord, now time.Duration) {
		r.lease(lease, now)
		heap.Fix(&shard.byExpiry, int(r.position))
	})
}

// Complete implements Store.
func (s *MemoryStore) Complete(_ context.Context, lease Lease, outcome []byte) error {
	return s.update(lease, func(shard *memoryShard, r *memoryRecord, now time.Duration) {
		before := r.size()
		r.key, r.outcome, r.expires = Key{}, outcome, now+lease.TTL
		s.count(r, r.size()-before)
		heap.Fix(&shard.byExpiry, int(r.position))
	})
}

// Release implements Store.
func (s *MemoryStore) Release(_ context.Context, lease Lease) error {
	return s.update(lease, func(shard *memoryShard, r *memoryRecord, _ time.Duration) { s.remove(shard, r) })
}

// Get implements Store.
func (s *MemoryStore) Get(_ context.Context, id ID) (Record, error) {
	shard, r, now := s.lock(id)
	defer shard.mu.Unlock()
	if r == nil {
		return Record{}, nil
	}
	return r.view(now), nil
}

// Forget implements Store.
func (s *MemoryStore) Forget(_ context.Context, id ID) error {
	shard, r, _ := s.lock(id)
	defer shard.mu.Unlock()
	if r != nil {
		s.remove(shard, r)
	}
	return nil
}

// ListUnknown implements Store.
func (s *MemoryStore) ListUnknown(context.Context) iter.Seq2[Unresolved, error] {
	return func(yield func(Unresolved, error) bool) {
		for i := range s.shards {
			for _, unresolved := range s.unknownIn(&s.shards[i]) {
				if !yield(unresolved, nil) {
					return
				}
			}
		}
	}
}

func (s *MemoryStore) unknownIn(shard *memoryShard) (unknown []Unresolved) {
	shard.mu.Lock()
	defer shard.mu.Unlock()
	now := time.Since(s.epoch)
	for _, r := range shard.byExpiry {
		if r.expires > now && r.state(now) == StateUnknown {
			unknown = append(unknown, Unresolved{Key: r.key, Since: s.epoch.Add(r.leaseEnd)})
		}
	}
	return unknown
}

// lock locks the shard of id, and returns its record if it has a live one.
func (s *MemoryStore) lock(id ID) (shard *memoryShard, r *memoryRecord, now time.Duration) {
	shard = &s.shards[id[0]]
	shard.mu.Lock()
	r, now = shard.records[id], time.Since(s.epoch)
	if r != nil && r.expires <= now {
		s.remove(shard, r)
		r = nil
	}
	return shard, r, now
}

// update applies change to the record that lease holds, unless it is done.
func (s *MemoryStore) update(lease Lease, change func(*memoryShard, *memoryRecord, time.Duration)) error {
	shard, r, now := s.lock(lease.ID)
	defer shard.mu.Unlock()
	if r == nil || r.owner != lease.Owner {
		return ErrNotOwner
	}
	if r.outcome == nil {
		change(shard, r, now)
	}
	return nil
}

func (s *MemoryStore) remove(shard *memoryShard, r *memoryRecord) {
	delete(shard.records, r.id)
	heap.Remove(&shard.byExpiry, int(r.position))
	s.count(r, -r.size())
}

// count adds to the bytes in use, and reports whether they are within both caps.
func (s *MemoryStore) count(r *memoryRecord, bytes int64) bool {
	all, callers := s.bytes.Add(bytes), s.callerBytes[r.caller].Add(bytes)
	return all <= s.cfg.MaxBytes && callers <= s.cfg.MaxBytesPerCaller
}

func (s *MemoryStore) expire(context.Context) (more bool, _ error) {
	for i := range s.shards {
		shard := &s.shards[i]
		shard.mu.Lock()
		now, deleted := time.Since(s.epoch), 0
		for ; deleted < expiryStep && len(shard.byExpiry) > 0 && shard.byExpiry[0].expires <= now; deleted++ {
			s.remove(shard, shard.byExpiry[0])
		}
		shard.mu.Unlock()
		more = more || deleted == expiryStep
	}
	return more, nil
}

func (r *memoryRecord) lease(lease Lease, now time.Duration) {
	r.owner, r.leaseEnd, r.expires = lease.Owner, now+lease.Duration, now+lease.Duration+lease.TTL
}

func (r *memoryRecord) state(now time.Duration) State {
	return StateOf(r.outcome != nil, r.leaseEnd > now)
}

func (r *memoryRecord) view(now time.Duration) Record {
	return Record{State: r.state(now), Format: Format, Owner: r.owner, Fingerprint: r.fingerprint, Outcome: r.outcome}
}

func (r *memoryRecord) size() int64 { return int64(recordOverhead + r.key.size() + cap(r.outcome)) }

// expiryHeap orders records by expiry, for container/heap.
type expiryHeap []*memoryRecord

func (h expiryHeap) Len() int           { return len(h) }
func (h expiryHeap) Less(i, j int) bool { return h[i].expires < h[j].expires }

func (h expiryHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].position, h[j].position = int32(i), int32(j)
}

func (h *expiryHeap) Push(x any) {
	r := x.(*memoryRecord)
	r.position = int32(len(*h))
	*h = append(*h, r)
}

func (h *expiryHeap) Pop() any {
	last := len(*h) - 1
	r := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return r
}
