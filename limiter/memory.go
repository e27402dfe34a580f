package limiter

import (
	"cmp"
	"context"
	"math/bits"
	"time"

	"github.com/grpcguard/grpcguard/limiter/internal/backend"
)

// memory is the [backend.Buckets] in this process. A rule uses it when there is no [Store], or the Store is down.
type memory struct{ keyed *Keyed }

func (m memory) Take(ctx context.Context, key backend.Key, n int) (backend.Decision, backend.Receipt, error) {
	return m.keyed.take(ctx, m.identify(&key), n, true)
}

func (m memory) Try(ctx context.Context, key backend.Key, n int) (backend.Decision, error) {
	d, _, err := m.keyed.take(ctx, m.identify(&key), n, false)
	return d, err
}

// setLimit moves every bucket to another limit, which must be valid. It pauses one shard at a time.
func (m memory) setLimit(limit Limit) {
	to, _ := newMeter(limit)
	for i := range m.keyed.shards {
		m.keyed.shards[i].setMeter(&to, m.keyed.epoch)
	}
}

func (m memory) Refund(_ context.Context, key backend.Key, n int, receipt backend.Receipt) {
	id := m.identify(&key)
	sh := m.keyed.shard(id)
	sh.mu.Lock() // No rebuild can freeze the bucket while this is held.
	defer sh.mu.Unlock()
	s := cmp.Or(sh.find(id), sh.overflowBucket(id))
	if s == nil {
		return // The bucket has filled up and been forgotten.
	}
	for {
		fullAt := s.fullAt.Load()
		back := sh.refundable(uint64(n), receipt, time.Since(m.keyed.epoch))
		if s.fullAt.CompareAndSwap(fullAt, minus(fullAt, back)) {
			sh.refunded.Add(back)
			return
		}
	}
}

// refundable returns how many ticks to give back for a take of n tokens. The caller holds sh.mu.
//
// A refund must not leave the bucket fuller than it would be had the take never happened. Without
// the take, the bucket might have filled up and stopped earning, so giving back the whole cost
// could create tokens. Two amounts are always safe, and the larger is used:
//
//   - unrestored is the cost, less all the refill since the take.
//   - stillMissing is what the bucket lacked just after the take, less the refill and the refunds
//     since. While that is at least the cost, the bucket can't have filled up even without the take.
func (sh *shard) refundable(n uint64, receipt backend.Receipt, elapsed time.Duration) uint64 {
	current, issuer := sh.meter.Load(), receipt.Meter.(*meter)
	now, cost := issuer.ticks(elapsed), n*issuer.token
	unrestored := min(cost, minus(receipt.Time+cost, now))
	switch {
	case issuer == current:
		// The total of refunds may wrap around, so subtract first and then read the sign.
		stillMissing := max(int64(receipt.Mark-sh.refunded.Load()-now), 0)
		return min(cost, max(unrestored, uint64(stillMissing)))
	case issuer == sh.previousMeter && issuer.burst <= current.burst:
		// The limit has changed once since the take. Count the refill at whichever rate is faster.
		sinceTake := issuer.duration(minus(now, receipt.Time))
		return min(current.convert(issuer, unrestored), minus(n*current.token, current.ticks(sinceTake)))
	}
	// The burst fell, or may have if the limit changed twice. That could have cut these tokens off anyway.
	return 0
}

// identify hashes the caller and the method apart and adds the hashes, because joining the strings
// would allocate. The method's hash is rotated, so that caller "a" of method "b" differs from
// caller "b" of method "a". The tier is left out, since each tier has its own memory.
func (m memory) identify(key *backend.Key) id {
	k := m.keyed.identify(key.Caller)
	if key.Anonymous {
		k.lo = ^k.lo
	}
	if key.Method != "" {
		method := m.keyed.identify(key.Method)
		k = id{(k.hi + bits.RotateLeft64(method.hi, 32)) | 1, k.lo + bits.RotateLeft64(method.lo, 32)}
	}
	return k
}
