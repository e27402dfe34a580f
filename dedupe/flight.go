package dedupe

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// flightKey includes the fingerprint, so that only equal requests share a flight.
// Whether a key is reused is then always the store's answer.
type flightKey struct {
	id          ID
	fingerprint Fingerprint
}

// flight is all the calls for one request that overlap in this process. Its leader
// talks to the store and runs the work, and the others follow. It is also the work's context.
type flight struct {
	flightKey
	d     *Deduper
	owner Token

	followers atomic.Int32
	landed    chan struct{} // Made by the first follower, under the shard's lock.
	outcome   []byte        // Set before landed is closed.

	// The lease, which the leader shares with keepLeases.
	running        atomic.Bool
	fenced         bool         // Another caller may take the key over. Set before running.
	leaseStart     atomic.Int64 // When the last claim or renewal that succeeded was sent.
	leaseStartWall atomic.Int64 // The same, on the wall clock.
	renewing       atomic.Bool
	abandoned      atomic.Bool // The work ended with an unknown outcome.
	committed      atomic.Bool // The work completed its own record.
	disowned       atomic.Bool

	// The work's context.
	parent context.Context
	codec  any // The call's Codec[T], for CompleteWith, which alone knows T again.
	began  time.Duration
	timed  atomic.Pointer[timedContext]
}

func (f *flight) is(key flightKey) bool { return f.flightKey == key }

func (f *flight) lease() Lease {
	return Lease{ID: f.id, Owner: f.owner, Duration: f.d.cfg.Lease, TTL: f.d.cfg.TTL}
}

// flightTable holds the flights that have not landed: at most one for each call of Do in progress.
type flightTable [64]flightShard

type flightShard struct {
	mu      sync.Mutex
	flights sparseMap[flightKey, *flight]
	_       [40]byte // Fills a cache line.
}

func (t *flightTable) lock(id ID) *flightShard {
	shard := &t[int(id[0])%len(t)]
	shard.mu.Lock()
	return shard
}

// join returns the flight for key, and whether the caller made it and so leads it.
func (t *flightTable) join(ctx context.Context, d *Deduper, key flightKey) (f *flight, leads bool) {
	shard := t.lock(key.id)
	defer shard.mu.Unlock()
	if f := shard.flights.get(key); f != nil {
		if f.landed == nil {
			f.landed = make(chan struct{})
		}
		return f, false
	}
	f = &flight{flightKey: key, d: d, owner: newToken(), parent: ctx}
	shard.flights.add(f.flightKey, f)
	return f, true
}

// land removes a flight, so that no call joins it any more, and wakes its followers.
// It reports whether it gave outcome to any, and does nothing the second time.
func (t *flightTable) land(f *flight, outcome []byte) bool {
	shard := t.lock(f.id)
	defer shard.mu.Unlock()
	if !shard.flights.remove(f.flightKey, f) || f.landed == nil {
		return false
	}
	f.outcome = outcome
	close(f.landed)
	return true
}

func (t *flightTable) all() []*flight {
	var all []*flight
	for i := range t {
		t[i].mu.Lock()
		all = slices.AppendSeq(all, t[i].flights.all)
		t[i].mu.Unlock()
	}
	return all
}
