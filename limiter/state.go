package limiter

import (
	"context"
	"math"
	"sync/atomic"
	"time"

	"github.com/grpcguard/grpcguard/limiter/internal/turns"
)

// Decision is the answer to a take.
type Decision struct {
	// OK reports that the tokens were taken.
	OK bool
	// FellBack reports that buckets in memory decided, because a [Store] is down.
	FellBack bool
	// RetryAfter tells a refused caller when to come back.
	RetryAfter time.Duration
}

// state is one bucket, as instants in its meter's ticks. The zero state is full.
type state struct {
	// full is when the bucket is full again. A take moves it later by its cost.
	full atomic.Uint64
	// promised is what full would be if every caller with a hint had been served.
	promised atomic.Uint64
	// standby continues promised for callers whose deadline ends before their
	// turn. Most never return, so they must not delay anyone. But the deadline
	// may be that of one attempt, and those who do return must not do so together.
	standby atomic.Uint64
}

// moved in state.full says that the bucket now lives in another table.
const moved = math.MaxUint64

// take refills, checks and takes in one compare-and-swap. It returns the value
// of s.full that it judged by.
func (s *state) take(m *meter, now, cost uint64) (full uint64, ok bool) {
	for {
		full = s.full.Load()
		if full > now+m.capacity-cost {
			return full, false
		}
		if s.full.CompareAndSwap(full, max(full, now)+cost) {
			if s.promised.Load() != 0 && now >= full+m.unused {
				s.promised.Store(0)
				s.standby.Store(0)
			}
			return full, true
		}
	}
}

// takeSince is take for a caller that has read the time from epoch itself, which
// it should do first: the less happens between fetch and take, the less cores collide.
// It also returns the time that it judged by.
func (s *state) takeSince(m *meter, epoch time.Time, read, cost uint64) (now, full uint64, ok bool) {
	now = read
	full, ok = s.take(m, now, cost)
	// A refusal stands only if the clock was read after the state was written.
	// Otherwise a goroutine that paused in between would miss the refill since.
	for seen := uint64(0); !ok && full != seen; {
		seen, now = full, m.since(epoch)
		full, ok = s.take(m, now, cost)
	}
	return now, full, ok
}

// fetch brings the bucket's cache line to this core ready for writing. Reading it
// first would cost a second trip between cores for the compare-and-swap.
func (s *state) fetch() { s.full.Add(0) }

// hint gives a refused take the next refill that nobody has been told of.
func (s *state) hint(ctx context.Context, m *meter, now, full, cost uint64) time.Duration {
	fits := now + m.capacity - cost // the take fits once s.full is no later than this
	last := fits + m.ticks(turns.MaxHint)
	inTime := last
	if deadline, ok := ctx.Deadline(); ok {
		inTime = min(last, fits+m.ticks(time.Until(deadline)))
	}
	// Where the bucket has no room to save a late caller's refill, the next
	// caller would be refused for it. Leave a gap between them.
	step := cost + min(cost/4, minus(m.ticks(turns.Lateness), m.capacity-cost))

	turn, ok := advance(&s.promised, full, step, inTime)
	if !ok {
		s.promised.CompareAndSwap(0, full) // take looks only here for a line to clear
		turn, ok = advance(&s.standby, turn, step, last)
	}
	if !ok {
		return max(m.duration(full-fits), turns.Scatter(turns.MaxHint))
	}
	return m.duration(turn - fits)
}

// advance returns the end of line, or first if that is later. Unless that turn
// is past last, it is handed out and the line grows by step.
func advance(line *atomic.Uint64, first, step, last uint64) (turn uint64, ok bool) {
	for {
		end := line.Load()
		if turn = max(end, first); turn > last {
			return turn, false
		}
		if line.CompareAndSwap(end, turn+step) {
			return turn, true
		}
	}
}
