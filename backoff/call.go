package backoff

import (
	"context"
	"errors"
	"time"

	"github.com/grpcguard/grpcguard/internal/effect"
)

// epoch lets a call note its start with one clock reading, where time.Now takes two.
var epoch = time.Now()

// Call is the loop of [Do], taken a step at a time, for an attempt that does not
// fit in one function, such as a stream. Its user applies the policy's
// AttemptTimeout. It is not safe for concurrent use.
type Call struct {
	retrier  *Retrier
	start    time.Duration // since epoch
	attempts int
	inDoubt  bool
}

// Begin starts a call, whose first attempt is due at once. If ctx has ended, it
// returns an [*Error].
func (r *Retrier) Begin(ctx context.Context) (Call, error) {
	if err := ctx.Err(); err != nil {
		return Call{}, &Error{Stop: err}
	}
	r.budget.Deposit()
	return Call{retrier: r, start: time.Since(epoch), attempts: 1}, nil
}

// Retry takes the error of an attempt, and returns nil when the next one is due.
// If there is to be none, it returns an [*Error].
func (c *Call) Retry(ctx context.Context, err error) error { return c.retry(ctx, err, 0) }

// retry is Retry with a least wait, which an earlier attempt asked for.
func (c *Call) retry(ctx context.Context, err error, least time.Duration) error {
	c.note(err)
	wait, stop := c.plan(ctx, err, least)
	if stop == nil {
		stop = c.pause(ctx, err, wait)
	}
	if stop != nil {
		return c.giveUp(err, stop)
	}
	c.attempts++
	return nil
}

func (c *Call) note(err error) { c.inDoubt = c.inDoubt || effect.InDoubt(err) }

func (c *Call) giveUp(last, stop error) error {
	return &Error{Attempts: c.attempts, Last: last, Stop: stop, inDoubt: c.inDoubt}
}

// plan asks the budget last, so that it pays only for a retry that is due.
func (c *Call) plan(ctx context.Context, err error, least time.Duration) (wait time.Duration, stop error) {
	advice, ok := errors.AsType[Retryable](err)
	if !ok || !advice.Retryable() {
		return 0, ErrPermanent
	}
	wait = max(least, c.backoff(advice))
	if stop := c.barred(ctx, wait); stop != nil {
		return 0, stop
	}
	if paced, ok := advice.(Paced); ok && paced.Paced() || c.retrier.budget.Withdraw() {
		return wait, nil
	}
	return 0, ErrNoBudget
}

func (c *Call) backoff(advice Retryable) time.Duration {
	return max(advice.RetryAfter(), c.retrier.policy.Delay(c.attempts))
}

// barred returns why the policy or ctx allows no further attempt after wait, or nil.
func (c *Call) barred(ctx context.Context, wait time.Duration) error {
	deadline, bounded := ctx.Deadline()
	switch policy := &c.retrier.policy; {
	case c.attempts >= policy.MaxAttempts:
		return ErrNoAttempts
	case errors.Is(ctx.Err(), context.Canceled):
		return ctx.Err()
	case wait > policy.MaxElapsed-(time.Since(epoch)-c.start) || bounded && wait >= time.Until(deadline):
		return ErrNoTime
	}
	return nil
}

func (c *Call) pause(ctx context.Context, err error, wait time.Duration) error {
	timer := time.NewTimer(wait)
	defer timer.Stop()
	if c.retrier.onRetry != nil {
		c.retrier.onRetry(ctx, Event{Attempt: c.attempts, Err: err, Wait: wait})
	}
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
	return ctx.Err()
}
