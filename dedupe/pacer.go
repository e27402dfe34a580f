package dedupe

import (
	"sync"
	"time"
)

const (
	// The replays of one key may hand out replayBurst bytes at once, and then replayRate a second.
	replayBurst = 16 << 20
	replayRate  = 64 << 20
	// smallReplay is the size up to which a result is not paced: a thousand of them fit the burst.
	smallReplay = 16 << 10
)

// pacer spreads out the replays of a large result. Each takes a copy or two of it, which live
// until its client has read them. A concurrency limit cannot bound that, because a replay
// returns at once. So each key has a token bucket of bytes, in the form of GCRA.
type pacer struct {
	mu sync.Mutex
	// fullAt is when a key's bucket is full again. The entry is deleted then.
	fullAt map[ID]time.Time
}

// reserve returns how long a replay of size bytes must wait for its turn.
// If that is longer than patience, it reserves nothing and reports false.
func (p *pacer) reserve(id ID, size int, patience time.Duration) (delay time.Duration, ok bool) {
	if size <= smallReplay {
		return 0, true
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	owed := max(p.fullAt[id].Sub(now), 0)
	if delay = max(owed-refillTime(replayBurst), 0); delay > max(patience, 0) {
		return 0, false
	}
	owed += refillTime(size)
	p.fullAt[id] = now.Add(owed)
	time.AfterFunc(owed, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if !p.fullAt[id].After(time.Now()) {
			delete(p.fullAt, id)
		}
	})
	return delay, true
}

func refillTime(bytes int) time.Duration { return time.Duration(bytes) * time.Second / replayRate }
