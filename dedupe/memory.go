package dedupe

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"iter"
	"math"
	"time"

	"github.com/grpcguard/grpcguard/dedupe/internal/archive"
	"github.com/grpcguard/grpcguard/dedupe/internal/expiry"
	"github.com/grpcguard/grpcguard/internal/setting"
)

// MemoryConfig caps a MemoryStore. The zero value is safe.
//
// At a cap, new keys get ErrStoreFull. No live record is ever evicted, and work that holds
// a claim can always complete, so the outcomes of work in progress can pass the cap.
type MemoryConfig struct {
	// MaxBytes caps all records together. The default is 1 GiB. Its last eighth is kept for
	// callers that have records already, so that a flood of new ones cannot lock them out.
	MaxBytes int64
	// MaxBytesPerCaller caps one caller's records, so that it cannot lock the others out.
	// The default is a quarter of MaxBytes. There are 65,536 counters, which go to the callers
	// that come first. Once tens of thousands have records, later ones may share a cap and count as new.
	MaxBytesPerCaller int64
}

// MemoryStore is a Store for one process. Its records end with the process, and
// a key that is retried after a restart runs again.
type MemoryStore struct {
	shards     [memoryShards]memoryShard
	quota      quota
	epoch      time.Time
	seed       maphash.Seed
	stopExpiry func()
}

// NewMemoryStore returns an empty store. Close stops its expiry of records.
func NewMemoryStore(cfg MemoryConfig) (*MemoryStore, error) {
	if err := errors.Join(
		setting.Default("MaxBytes", &cfg.MaxBytes, 1<<30),
		setting.Default("MaxBytesPerCaller", &cfg.MaxBytesPerCaller, cfg.MaxBytes/4),
	); err != nil {
		return nil, fmt.Errorf("dedupe: memory store: %w", err)
	}
	s := &MemoryStore{quota: quota{caps: cfg}, epoch: time.Now(), seed: maphash.MakeSeed()}
	for i := range s.shards {
		s.shards[i].tally.quota = &s.quota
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
		shard := &s.shards[i]
		shard.mu.Lock()
		records += shard.done.Len() + shard.claims.len()
		shard.tally.flush()
		shard.mu.Unlock()
	}
	return records, s.quota.all.Load()
}

// Claim implements Store.
func (s *MemoryStore) Claim(_ context.Context, claim Claim) (Record, error) {
	at := s.lock(&claim.ID)
	defer at.mu.Unlock()
	c := at.claim()
	if c == nil {
		if record := at.doneRecord(); record.State == StateDone {
			return record, nil
		}
		if c = at.add(&claim, maphash.String(s.seed, claim.Key.Caller)); c == nil {
			return Record{}, ErrStoreFull
		}
	} else if claim.TakeOver && c.leaseEnd <= at.now && c.fingerprint == claim.Fingerprint {
		at.lease(c, &claim.Lease)
	}
	return c.record(at.now), nil
}

// Renew implements Store.
func (s *MemoryStore) Renew(_ context.Context, lease Lease) error {
	at := s.lock(&lease.ID)
	defer at.mu.Unlock()
	c, err := at.claimOf(lease.Owner)
	if c != nil {
		at.lease(c, &lease)
	}
	return err
}

// Complete implements Store.
func (s *MemoryStore) Complete(_ context.Context, lease Lease, outcome []byte) error {
	at := s.lock(&lease.ID)
	defer at.mu.Unlock()
	c, err := at.claimOf(lease.Owner)
	if c != nil {
		at.done.Add(at.hash, &archive.Record{
			ID: c.id, Fingerprint: c.fingerprint, Owner: c.owner, Expires: at.now + lease.TTL, Caller: c.caller, Outcome: outcome,
		}, lease.TTL)
		at.tally.add(c.caller, doneSize(outcome))
		at.remove(c)
	}
	return err
}

// Release implements Store.
func (s *MemoryStore) Release(_ context.Context, lease Lease) error {
	at := s.lock(&lease.ID)
	defer at.mu.Unlock()
	c, err := at.claimOf(lease.Owner)
	if c != nil {
		at.remove(c)
	}
	return err
}

// Get implements Store.
func (s *MemoryStore) Get(_ context.Context, id ID) (Record, error) {
	at := s.lock(&id)
	defer at.mu.Unlock()
	if c := at.claim(); c != nil {
		return c.record(at.now), nil
	}
	return at.doneRecord(), nil
}

// Forget implements Store.
func (s *MemoryStore) Forget(_ context.Context, id ID) error {
	at := s.lock(&id)
	defer at.mu.Unlock()
	at.now = math.MaxInt64 // By then the record has expired, so looking at it deletes it.
	at.claim()
	at.doneRecord()
	return nil
}

// ListUnknown implements Store.
func (s *MemoryStore) ListUnknown(context.Context) iter.Seq2[Unresolved, error] {
	return func(yield func(Unresolved, error) bool) {
		for i := range s.shards {
			for _, unresolved := range s.shards[i].unknown(s.epoch) {
				if !yield(unresolved, nil) {
					return
				}
			}
		}
	}
}

// lock locks the shard of id. The hash is keyed, so that no caller can crowd one shard or slot.
func (s *MemoryStore) lock(id *ID) place {
	hash := maphash.Bytes(s.seed, id[:])
	shard := &s.shards[hash%memoryShards]
	shard.mu.Lock()
	return place{memoryShard: shard, id: *id, hash: uint32(hash >> 32), now: time.Since(s.epoch)}
}

func (s *MemoryStore) expire(context.Context) (more bool, _ error) {
	for i := range s.shards {
		more = s.shards[i].expire(time.Since(s.epoch)) || more
	}
	return more, nil
}
