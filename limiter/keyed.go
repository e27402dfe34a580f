package limiter

import (
	"context"
	"fmt"
	"hash/maphash"
	"math/bits"
	"sync/atomic"
	"time"

	"github.com/grpcguard/grpcguard/internal/setting"
	"github.com/grpcguard/grpcguard/limiter/internal/backend"
)

// DefaultMaxKeys is the default cap on the keys of one limit.
const DefaultMaxKeys = 1 << 20

// KeyedConfig configures [NewKeyed].
type KeyedConfig struct {
	// MaxKeys caps the keys that have a bucket of their own. Memory is allocated
	// as they arrive: 55 to 85 bytes each once there are thousands, and up to 700
	// each for the first few hundred. Default: [DefaultMaxKeys].
	MaxKeys int
}

// Keyed gives each key its own token bucket. Create one with [NewKeyed].
//
// A bucket that is full again is forgotten as new keys arrive. One that is not
// full is never evicted, so a flood of keys refills nobody. Past the cap, new keys
// share hashed overflow buckets: they may get less than their limit, never more.
//
// Keys are not kept, so their length costs no memory. They are told apart by a
// 127-bit hash with a random seed.
type Keyed struct {
	epoch   time.Time
	seeds   [2]maphash.Seed
	shards  []shard // a power of two of them
	maxKeys int64
	_       cacheLine
	keys    atomic.Int64
}

// NewKeyed returns a limiter in which every key starts with a full bucket.
func NewKeyed(limit Limit, cfg KeyedConfig) (*Keyed, error) {
	m, err := newMeter(limit)
	if err != nil {
		return nil, fmt.Errorf("limiter: %w", err)
	}
	if err := setting.Default("MaxKeys", &cfg.MaxKeys, DefaultMaxKeys); err != nil {
		return nil, fmt.Errorf("limiter: %w", err)
	}
	shards := min(max(cfg.MaxKeys/keysPerShard, 1), maxShards)
	k := &Keyed{
		epoch:   time.Now(),
		seeds:   [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()},
		shards:  make([]shard, 1<<(bits.Len(uint(shards))-1)),
		maxKeys: int64(cfg.MaxKeys),
	}
	for i := range k.shards {
		k.shards[i].meter.Store(&m)
	}
	return k, nil
}

// Allow takes one token from the key's bucket if there is one.
func (k *Keyed) Allow(key string) bool {
	id := k.identify(key)
	sh, now := k.shard(id), time.Since(k.epoch)
	for s := sh.find(id); ; s = nil {
		s, m := k.locate(sh, id, s)
		if _, full, ok := s.takeSince(m, k.epoch, m.ticks(now), m.token); full != moved {
			return ok
		}
	}
}

// Take is [Bucket.Take] on the key's bucket.
func (k *Keyed) Take(ctx context.Context, key string, n int) (Decision, error) {
	d, _, err := k.decide(ctx, k.identify(key), n, true)
	return Decision(d), err
}

// Len returns how many keys have a bucket of their own.
func (k *Keyed) Len() int { return int(k.keys.Load()) }

func (k *Keyed) identify(key string) id {
	return id{maphash.String(k.seeds[0], key) | 1, maphash.String(k.seeds[1], key)}
}

// decide gives a refused take a turn only if hint is set.
func (k *Keyed) decide(ctx context.Context, key id, n int, hint bool) (backend.Decision, backend.Receipt, error) {
	sh, read := k.shard(key), time.Since(k.epoch)
	refunded := sh.refunded.Load() // first, so that it counts no refund that the take missed
	for s := sh.find(key); ; s = nil {
		s, m := k.locate(sh, key, s)
		cost, err := m.cost(n)
		if err != nil {
			return backend.Decision{}, backend.Receipt{}, err
		}
		switch now, full, ok := s.takeSince(m, k.epoch, m.ticks(read), cost); {
		case ok:
			return backend.Decision{OK: true}, backend.Receipt{Time: now, Mark: max(full, now) + cost + refunded, Meter: m}, nil
		case full == moved:
		case hint:
			return backend.Decision{RetryAfter: s.hint(ctx, m, now, full, cost)}, backend.Receipt{}, nil
		default:
			return backend.Decision{}, backend.Receipt{}, nil
		}
	}
}

// locate returns the bucket that was found, or else places one, and then reads its meter.
// In that order, a bucket that the meter does not fit is sure to say that it has moved.
func (k *Keyed) locate(sh *shard, key id, found *state) (*state, *meter) {
	if found == nil {
		found = k.place(sh, key)
	}
	return found, sh.meter.Load()
}

// shard, like probe, goes by key.hi alone, so the fetch need not wait for the second hash.
func (k *Keyed) shard(key id) *shard {
	return &k.shards[key.hi>>1&uint64(len(k.shards)-1)]
}
