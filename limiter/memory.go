package limiter

import (
	"cmp"
	"context"
	"math/bits"
)

// memory is the default Buckets.
type memory struct{ keyed *Keyed }

func (m memory) Take(ctx context.Context, key Call, n int) (Decision, Receipt, error) {
	return m.keyed.decide(ctx, m.identify(key), n)
}

// Refund must not leave the bucket fuller than it would be without the take. That
// bucket loses refill only while it is full, which gives two amounts that are safe:
// the cost less all the refill since, and whatever is left of the debt that the
// take ended, after the refill and the refunds since.
func (m memory) Refund(_ context.Context, key Call, n int, receipt Receipt) {
	k, id := m.keyed, m.identify(key)
	sh, cost := k.shard(id), uint64(n)*k.meter.token
	sh.mu.Lock() // keeps the bucket from moving
	defer sh.mu.Unlock()
	s := cmp.Or(sh.find(id), sh.shared(id))
	for s != nil {
		full := s.full.Load()
		now := k.meter.since(k.epoch)
		debt := int64(receipt.Mark - sh.refunded.Load() - now) // the total may wrap around
		back := min(cost, max(minus(receipt.Time+cost, now), uint64(max(debt, 0))))
		if s.full.CompareAndSwap(full, minus(full, back)) {
			sh.refunded.Add(back)
			return
		}
	}
}

// identify combines the parts' hashes, since joining the parts would allocate.
// The rotation keeps the caller and the method from being interchangeable.
func (m memory) identify(key Call) id {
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
