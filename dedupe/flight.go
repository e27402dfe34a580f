package dedupe

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
)

// flightKey includes the fingerprint, so that only equal requests share a flight.
// Whether a key is reused is then always the store's answer.
type flightKey struct {
	id          ID
	fingerprint Fingerprint
}

// flight is all the calls for one request that overlap in this process, as in a single-flight
// group. Its leader talks to the store and runs the work, and the others follow.
type flight struct {
	key       flightKey
	followers atomic.Int64
	run       atomic.Pointer[run] // Set once the leader has begun the work.

	landed  chan struct{} // Made for the first follower, and closed when the leader has finished.
	outcome []byte        // What the followers get, if anything. Set before landed is closed.
}

// flightTable holds the flights that have not landed: at most one for each call of Do in progress.
type flightTable [64]flightShard

type flightShard struct {
	mu      sync.Mutex
	flights map[flightKey]*flight
}

func (t *flightTable) lock(key flightKey) *flightShard {
	shard := &t[int(key.id[0])%len(t)]
	shard.mu.Lock()
	return shard
}

// join returns the flight for key, and whether the caller made it and so leads it.
func (t *flightTable) join(key flightKey) (f *flight, leads bool) {
	shard := t.lock(key)
	defer shard.mu.Unlock()
	if f := shard.flights[key]; f != nil {
		if f.landed == nil {
			f.landed = make(chan struct{})
		}
		return f, false
	}
	if shard.flights == nil {
		shard.flights = map[flightKey]*flight{}
	}
	f = &flight{key: key}
	shard.flights[key] = f
	return f, true
}

// land removes a flight, so that no call joins it any more, and wakes its followers.
// It does nothing the second time.
func (t *flightTable) land(f *flight, outcome []byte) {
	shard := t.lock(f.key)
	defer shard.mu.Unlock()
	if shard.flights[f.key] == f {
		delete(shard.flights, f.key)
		if f.landed != nil {
			f.outcome = outcome
			close(f.landed)
		}
	}
}

// runOf returns the work that this process is doing for key, or nil.
func (t *flightTable) runOf(key flightKey) *run {
	shard := t.lock(key)
	defer shard.mu.Unlock()
	if f := shard.flights[key]; f != nil {
		return f.run.Load()
	}
	return nil
}

func (t *flightTable) all() []*flight {
	var all []*flight
	for i := range t {
		t[i].mu.Lock()
		all = slices.AppendSeq(all, maps.Values(t[i].flights))
		t[i].mu.Unlock()
	}
	return all
}

// runs returns the work that this process is doing.
func (t *flightTable) runs() (runs []*run) {
	for _, f := range t.all() {
		if r := f.run.Load(); r != nil {
			runs = append(runs, r)
		}
	}
	return runs
}
