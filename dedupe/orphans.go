package dedupe

import (
	"context"
	"sync"
	"sync/atomic"
)

// orphans counts the runs whose callers have left. A caller cannot cancel its work, so without
// a limit, impatient callers and a stalled dependency would pile up runs until each timed out.
type orphans struct {
	limit int64
	total atomic.Int64 // It is read without the lock for every new key.

	mu   sync.Mutex
	held map[orphanHolder]int64
}

type orphanHolder struct{ caller, method string }

// reserveShare is the part of the limit that holders of few orphans share, once the limit is reached.
const reserveShare = 10

// watch counts a run from the moment that ctx ends, until the function that it returns is called.
func (o *orphans) watch(ctx context.Context, key Key) (ended func()) {
	if ctx.Done() == nil {
		return func() {}
	}
	holder := orphanHolder{key.Caller, key.Method}
	stop := context.AfterFunc(ctx, func() { o.add(holder, 1) })
	return func() {
		if !stop() {
			o.add(holder, -1) // This may come just ahead of the 1, and the sum is right all the same.
		}
	}
}

func (o *orphans) add(holder orphanHolder, n int64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.total.Add(n)
	if o.held[holder] += n; o.held[holder] == 0 {
		delete(o.held, holder)
	}
}

// refuses reports whether new work under key must wait. Past the limit, only those who hold few
// orphans or none go on, and nobody does once there are as many holders as the limit.
func (o *orphans) refuses(key Key) bool {
	if o.total.Load() < o.limit {
		return false
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	holders := max(int64(len(o.held)), 1)
	few := max(o.limit/reserveShare/holders, 1)
	return holders >= o.limit || o.held[orphanHolder{key.Caller, key.Method}] >= few
}
