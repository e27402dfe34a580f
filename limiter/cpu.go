package limiter

import (
	"context"
	"runtime"
	"sync/atomic"
	"time"
)

const (
	// prompt is the longest that a goroutine waits for a processor when no other work is queued for one.
	prompt = time.Millisecond
	// cpuShortWait is a few of the scheduler's time slices. Requests are read from the network only that often when it is busy.
	cpuShortWait = 50 * time.Millisecond
	// cpuBacklog is enough waiters to keep a processor busy that long. Refusing the rest without
	// parking them leaves about 5% more of it for handlers of 0.3 ms, at three times its capacity.
	cpuBacklog = 64
	// maxTurn is the longest that one turn lasts, since the processors may be busy with something other than our work.
	maxTurn = 100 * time.Millisecond
)

// CPUConfig configures [NewCPU].
type CPUConfig struct {
	// MaxWait is how long work may wait before it is shed. Under lasting overload it is shed sooner. Default: 1 s.
	MaxWait time.Duration
}

// CPU holds new work back while the process has no processor free for it. Create one with [NewCPU].
//
// When processors are short, work queues in Go's scheduler, where no [Concurrency] can count, rank or
// shed it. CPU moves that queue into one of its own, which is fair in the same way. Work starts
// in turns, one for each processor. A turn lasts until a goroutine that yields gets a processor back promptly.
type CPU struct {
	turns     *Concurrency
	yield     func()
	freeUntil atomic.Int64 // Until this instant, a turn ends at once.
}

// NewCPU returns a gate for the work of this process.
func NewCPU(cfg CPUConfig) (*CPU, error) { return newCPU(runtime.GOMAXPROCS(0), runtime.Gosched, cfg) }

func newCPU(processors int, yield func(), cfg CPUConfig) (*CPU, error) {
	turns, err := NewConcurrency(processors, ConcurrencyConfig{MaxWait: cfg.MaxWait, MaxQueue: queuePerPermit * DefaultMaxInFlight})
	if err != nil {
		return nil, err
	}
	turns.leastShortWait, turns.shortBacklog = cpuShortWait, cpuBacklog*processors
	return &CPU{turns: turns, yield: yield}, nil
}

// Wait returns when work may start, with the time that it queued. Its errors are those of [Concurrency.Admit]. It ignores the
// work's Weight, since it measures what the work takes.
func (c *CPU) Wait(ctx context.Context, work Work) (time.Duration, error) {
	work.Weight = 1
	turn, err := c.turns.Admit(ctx, work)
	switch {
	case err != nil:
	case turn.start < time.Duration(c.freeUntil.Load()):
		turn.Release(Ran)
	default:
		go c.endTurn(turn)
	}
	return turn.waited, err
}

// endTurn waits behind all that is ready to run: the work whose turn it is, and the requests that have yet to reach our queue.
func (c *CPU) endTurn(turn Permit) {
	defer turn.Release(Ran)
	for {
		yielded := c.turns.now()
		c.yield()
		switch now := c.turns.now(); {
		case now-turn.start < prompt: // Processors are free, or the work is cheap. Either way it need not be watched so closely.
			c.freeUntil.Store(int64(now + prompt))
			return
		case now-yielded < prompt:
			return
		case now-turn.start >= maxTurn: // Something else keeps them busy. New work now gets as long as that has had.
			c.freeUntil.Store(int64(now + maxTurn))
			return
		}
	}
}

// Queued returns the number of callers that wait.
func (c *CPU) Queued() int {
	_, queued := c.turns.Load()
	return queued
}

// Close makes the queued and all later calls of Wait return [ErrClosed].
func (c *CPU) Close() { c.turns.Close() }
