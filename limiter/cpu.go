package limiter

import (
	"context"
	"time"
)

// CPUConfig configures [NewCPU].
type CPUConfig struct {
	// MaxWait is how long work may wait before it is shed. Default: 1 s.
	MaxWait time.Duration
}

// CPU holds new work back while the process has no processor free for it.
type CPU struct{ gate *Concurrency }

// NewCPU returns a gate for the work of this process.
func NewCPU(cfg CPUConfig) (*CPU, error) {
	gate, err := NewConcurrency(DefaultMaxInFlight, ConcurrencyConfig{MaxWait: cfg.MaxWait})
	return &CPU{gate}, err
}

// Wait returns when work may start. Its errors are those of [Concurrency.Admit].
func (c *CPU) Wait(ctx context.Context, work Work) error {
	permit, err := c.gate.Admit(ctx, work)
	permit.Release(Skipped)
	return err
}

// Queued returns the number of callers that wait.
func (c *CPU) Queued() int {
	_, queued := c.gate.Load()
	return queued
}

// Close makes the queued and all later calls of Wait return [ErrClosed].
func (c *CPU) Close() { c.gate.Close() }

// Admit is [Concurrency.Acquire] for work that has a caller or a priority.
func (c *Concurrency) Admit(ctx context.Context, work Work) (Permit, error) {
	return c.Acquire(ctx, max(work.Weight, 1))
}
