package dedupe

import (
	"context"
	"sync"
	"time"
)

// workContext is the standard
//
//	context.WithDeadlineCause(context.WithCancelCause(values), deadline, late)
//
// which it builds only when somebody first asks whether it has ended. Work that never asks is
// spared a timer, ten allocations and often a growth of its goroutine's stack. That is worth
// about 13% of an empty RPC on the memory store.
type workContext struct {
	run      *run            // What runOf finds.
	values   context.Context // It never ends.
	deadline time.Time
	late     error

	mu     sync.Mutex
	built  context.Context
	cancel func(cause error) // Set with built.
	cause  error             // Why it was ended before it was built.
}

func (c *workContext) Deadline() (time.Time, bool) { return c.deadline, true }
func (c *workContext) Done() <-chan struct{}       { return c.build().Done() }
func (c *workContext) Err() error                  { return c.build().Err() }

// Value does not build the context. context.Cause and derived contexts call Err or Done first,
// so it is built by the time that they ask Value for its state.
func (c *workContext) Value(key any) any {
	if key == (runKey{}) {
		return c.run
	}
	c.mu.Lock()
	ctx := c.built
	c.mu.Unlock()
	if ctx == nil {
		ctx = c.values
	}
	return ctx.Value(key)
}

// String keeps fmt from reading the fields without the lock.
func (c *workContext) String() string { return "dedupe.Do" }

func (c *workContext) build() context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.built != nil {
		return c.built
	}
	cancellable, cancel := context.WithCancelCause(c.values)
	if c.cause != nil {
		cancel(c.cause)
	}
	built, stopTimer := context.WithDeadlineCause(cancellable, c.deadline, c.late)
	c.built, c.cancel = built, func(cause error) { cancel(cause); stopTimer() }
	return built
}

// end cancels the context. The first cause counts.
func (c *workContext) end(cause error) {
	c.mu.Lock()
	cancel := c.cancel
	if c.cause == nil && (cancel != nil || time.Now().Before(c.deadline)) { // A deadline that has passed came first.
		c.cause = cause
	}
	cause = c.cause
	c.mu.Unlock()
	if cancel != nil {
		cancel(cause)
	}
}
