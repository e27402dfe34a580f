package limiter

import (
	"cmp"
	"context"
	"math/bits"
	"time"

	"github.com/grpcguard/grpcguard/limiter/internal/backend"
)

// memory is the default Buckets.
type memory struct{ keyed *Keyed }

func (m memory) Take(ctx context.Context, key backend.Key, n int) (backend.Decision, backend.Receipt, error) {
	return m.keyed.decide(ctx, m.identify(&key), n, true)
}

func (m memory) Try(ctx context.Context, key backend.Key, n int) (backend.Decision, error) {
	d, _, err := m.keyed.decide(ctx, m.identify(&key), n, false)
	return d, err
}

// setLimit takes a valid limit. It pauses one shard at a time.
func (m memory) setLimit(limit Limit) {
	to, _ := newMeter(limit)
	for i := range m.keyed.shards {
		m.keyed.shards[i].setMeter(&to, m.keyed.epoch)
	}
}

func (m memory) Refund(_ context.Context, key backend.Key, n int, receipt backend.Receipt) {
	id := m.identify(&key)
	sh := m.keyed.shard(id)
	sh.mu.Lock() // keeps the bucket from moving
	defer sh.mu.Unlock()
	s := cmp.Or(sh.find(id), sh.shared(id))
	for s != nil {
		full := s.full.Load()
		back := sh.refundable(uint64(n), receipt, time.Since(m.keyed.epoch))
		if s.full.CompareAndSwap(full, minus(full, back)) {
			sh.refunded.Add(back)
			return
		}
	}
}

// refundable must not leave the bucket fuller than it would be without the take. That
// bucket loses refill only while it is full, which gives two amounts that are safe:
// the cost less all the refill since, and whatever is left of the debt that the
// take ended, after the refill and the refunds since.
func (sh *shard) refundable(n uint64, receipt backend.Receipt, elapsed time.Duration) uint64 {
	m, issuer := sh.meter.Load(), receipt.Meter.(*meter)
	now, cost := issuer.ticks(elapsed), n*issuer.token
	unrestored := min(cost, minus(receipt.Time+cost, now))
	switch {
	case issuer == m:
		debt := int64(receipt.Mark - sh.refunded.Load() - now) // the total may wrap around
		return min(cost, max(unrestored, uint64(max(debt, 0))))
	case issuer == sh.previous && issuer.burst <= m.burst:
		// The limit changed since, so count the refill at whichever rate is faster.
		return min(m.convert(issuer, unrestored), minus(n*m.token, m.ticks(issuer.duration(minus(now, receipt.Time)))))
	}
	return 0 // A lower burst might have cut these tokens off.
}

// identify combines the parts' hashes, since joining the parts would allocate.
// The rotation keeps the caller and the method from being interchangeable.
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
