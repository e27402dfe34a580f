// Package batch lets concurrent operations on a store share one round trip or one fsync, as a
// database's group commit does. Those costs dominate a small operation, so under load a store
// serves several times as many calls. docs/performance.md has the figures.
//
// A step is one caller's operation, and a lane is the right to have one batch in flight. A step that
// finds a lane free is sent at once, on its caller's goroutine. The steps that queue meanwhile go
// together as the next batch. There is no timer, so a lone caller never waits for company, and
// batches grow with load.
package batch

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"time"
)

const (
	// maxQueue is how many steps may wait for a lane.
	maxQueue = 1 << 16
	// A batch ends at this many steps, or with the step that takes it past this many bytes.
	maxSteps = 512
	maxBytes = 8 << 20
)

var (
	// ErrClosed is the answer to a step after Close.
	ErrClosed = errors.New("it is closed")
	// ErrBusy is the answer to a step that finds the queue full.
	ErrBusy = errors.New("too many steps are waiting for it")
)

// Step is one caller's part of a batch. Flush reads In, and sets Out or Err.
type Step[In, Out any] struct {
	In  In
	Out Out
	Err error

	ctx  context.Context
	done chan struct{}
}

// Config describes how batches are sent.
type Config[In, Out any] struct {
	// Flush sends one batch. An error from it is the answer to every step.
	Flush func(ctx context.Context, steps []*Step[In, Out]) error
	// Lanes is how many batches may be in flight at once.
	Lanes int
	// Timeout limits each Flush.
	Timeout time.Duration
	// Size, if set, returns the bytes that a step carries, so that a batch of large steps can be cut short.
	Size func(*In) int
	// Separable, if set, reports whether an error from Flush may be the fault of one step. The
	// batch is then sent again in halves, until only that step fails. Steps must be safe to repeat.
	Separable func(error) bool
}

// Batcher gathers steps into batches. It is safe for concurrent use.
type Batcher[In, Out any] struct {
	cfg Config[In, Out]

	mu     sync.Mutex
	queue  []*Step[In, Out]
	busy   int // Lanes in use.
	closed bool
	lanes  sync.WaitGroup
}

// New returns a Batcher. It has goroutines only while steps are queued.
func New[In, Out any](cfg Config[In, Out]) *Batcher[In, Out] {
	return &Batcher[In, Out]{cfg: cfg}
}

// Do sends one step and returns its answer. If ctx ends first, a step that is
// still queued is dropped, and one that was sent may yet take effect.
func (b *Batcher[In, Out]) Do(ctx context.Context, in In) (out Out, err error) {
	step := &Step[In, Out]{In: in, ctx: ctx}
	leads, err := b.admit(step)
	if err != nil {
		return out, err
	}
	if leads {
		defer b.handOver()
		_ = b.flush(ctx, []*Step[In, Out]{step}) // The step holds the error too.
		return step.Out, step.Err
	}
	select {
	case <-step.done:
		return step.Out, step.Err
	case <-ctx.Done():
		return out, ctx.Err()
	}
}

// Close refuses new steps, and waits for those that it has accepted.
func (b *Batcher[In, Out]) Close() {
	b.mu.Lock()
	b.closed = true
	b.mu.Unlock()
	b.lanes.Wait()
}

// admit takes a free lane for the step and reports true: its caller must then send it. If no lane
// is free, it queues the step.
func (b *Batcher[In, Out]) admit(step *Step[In, Out]) (leads bool, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.closed:
		return false, ErrClosed
	case b.busy < b.cfg.Lanes:
		b.busy++
		b.lanes.Add(1)
		return true, nil
	case len(b.queue) >= maxQueue:
		return false, ErrBusy
	}
	step.done = make(chan struct{})
	b.queue = append(b.queue, step)
	return false, nil
}

// handOver ends a caller's use of its lane. If steps have queued meanwhile, a new goroutine takes
// over the lane to send them, so that the caller can return.
func (b *Batcher[In, Out]) handOver() {
	if steps := b.next(); steps != nil {
		go b.drain(steps)
	}
}

// drain sends batches on one lane until the queue is empty.
func (b *Batcher[In, Out]) drain(steps []*Step[In, Out]) {
	for ; steps != nil; steps = b.next() {
		b.settle(steps)
		runtime.Gosched() // Let the woken callers run. They often have another step, which can join the next batch.
	}
}

// next takes a batch from the queue, dropping the steps whose callers have left. If there is none,
// it frees the lane and returns nil.
func (b *Batcher[In, Out]) next() (steps []*Step[In, Out]) {
	b.mu.Lock()
	defer b.mu.Unlock()
	taken, bytes := 0, 0
	for _, step := range b.queue {
		if len(steps) == maxSteps || bytes > maxBytes {
			break
		}
		taken++
		if step.abandoned() {
			continue
		}
		if steps == nil {
			steps = make([]*Step[In, Out], 0, min(len(b.queue), maxSteps))
		}
		steps = append(steps, step)
		if b.cfg.Size != nil {
			bytes += b.cfg.Size(&step.In)
		}
	}
	b.queue = slices.Delete(b.queue, 0, taken)
	if steps == nil {
		b.busy--
		b.lanes.Done()
	}
	return steps
}

// settle sends a batch and wakes its callers. After a Separable error it settles each half in turn,
// without the steps whose callers have left, so that one bad step does not fail the others.
func (b *Batcher[In, Out]) settle(steps []*Step[In, Out]) {
	if len(steps) == 0 {
		return
	}
	err := b.flush(context.Background(), steps)
	if err == nil || len(steps) == 1 || b.cfg.Separable == nil || !b.cfg.Separable(err) {
		for _, step := range steps {
			close(step.done)
		}
		return
	}
	for _, step := range steps {
		step.Err = nil
	}
	for _, half := range [][]*Step[In, Out]{steps[:len(steps)/2], steps[len(steps)/2:]} {
		b.settle(slices.DeleteFunc(half, (*Step[In, Out]).abandoned))
	}
}

// abandoned reports whether the step's caller has stopped waiting.
func (s *Step[In, Out]) abandoned() bool { return s.ctx.Err() != nil }

// flush calls Flush within the Timeout, and copies an error from it to every step.
func (b *Batcher[In, Out]) flush(ctx context.Context, steps []*Step[In, Out]) error {
	if deadline, ok := ctx.Deadline(); !ok || time.Until(deadline) > b.cfg.Timeout {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, b.cfg.Timeout)
		defer cancel()
	}
	err := b.cfg.Flush(ctx, steps)
	if err != nil {
		for _, step := range steps {
			step.Out, step.Err = *new(Out), err
		}
	}
	return err
}
