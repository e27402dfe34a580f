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
// A bucket that is full again is forgotten as new keys arrive. One that is not full is never
// evicted, because its key would come back with a full bucket. Past [KeyedConfig.MaxKeys], new
// keys share a fixed number of overflow buckets, so they may get less than their limit, never more.
//
// Keys are not kept, so their length costs no memory. They are told apart by a
// 127-bit hash with a random seed.
type Keyed struct {
	epoch   time.Time
	seeds   [2]maphash.Seed
	shards  []shard // a power of two of them
	maxKeys int64
	_       cacheLine
	keys    atomic.Int64 // how many have a bucket of their own, in all shards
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
	// The number of shards is rounded down to a power of two below, so that a mask can pick one.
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
	d, _, _ := k.take(context.Background(), k.identify(key), 1, false) // One token fits any burst, so there is no error.
	return d.OK
}

// Take is [Bucket.Take] on the key's bucket.
func (k *Keyed) Take(ctx context.Context, key string, n int) (Decision, error) {
	d, _, err := k.take(ctx, k.identify(key), n, true)
	return Decision(d), err
}

// Len returns how many keys have a bucket of their own.
func (k *Keyed) Len() int { return int(k.keys.Load()) }

// identify hashes a key. It sets the lowest bit of hi, because a zero there marks a free slot.
func (k *Keyed) identify(key string) id {
	return id{maphash.String(k.seeds[0], key) | 1, maphash.String(k.seeds[1], key)}
}

// take takes n tokens from the key's bucket. A refused take gets a turn only if wantsTurn is set.
func (k *Keyed) take(ctx context.Context, key id, n int, wantsTurn bool) (backend.Decision, backend.Receipt, error) {
	sh, elapsed := k.shard(key), time.Since(k.epoch)
	// Load the total before the take. A refund that races with the take then counts as a later
	// one, which can only make this take's own refund smaller.
	refunded := sh.refunded.Load()
	s := sh.find(key)
	if s == nil {
		s = k.place(sh, key)
	}
	for {
		// Load the meter after the bucket. A change of limit freezes the old buckets before it
		// publishes the new meter, so a stale pair fails its take and is looked up again.
		m := sh.meter.Load()
		cost, err := m.cost(n)
		if err != nil {
			return backend.Decision{}, backend.Receipt{}, err
		}
		now, fullAt, ok := s.takeNow(m, k.epoch, m.ticks(elapsed), cost)
		switch {
		case ok:
			receipt := backend.Receipt{Time: now, Mark: max(fullAt, now) + cost + refunded, Meter: m}
			return backend.Decision{OK: true}, receipt, nil
		case fullAt == moved:
			s = k.place(sh, key) // This waits for the rebuild to end.
		case wantsTurn:
			return backend.Decision{RetryAfter: s.hint(ctx, m, now, fullAt, cost)}, backend.Receipt{}, nil
		default:
			return backend.Decision{}, backend.Receipt{}, nil
		}
	}
}

// shard picks the key's shard by the low bits of key.hi, leaving out the lowest, which is always
// set. A table picks the slot by the high bits, so the two choices are independent.
func (k *Keyed) shard(key id) *shard {
	return &k.shards[key.hi>>1&uint64(len(k.shards)-1)]
}
