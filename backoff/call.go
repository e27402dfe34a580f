package backoff

import (
	"context"
	"errors"
	"time"

	"github.com/grpcguard/grpcguard/internal/effect"
)

// Call is the loop of [Do], taken a step at a time, for an attempt that does not
// fit in one function, such as a stream. Get one from [Retrier.Begin], make an
// attempt, and pass each failure to [Call.Retry].
//
// A Call does not run the attempts, so it can't enforce AttemptTimeout: read that
// from [Retrier.Policy] and apply it yourself. It is not safe for concurrent use.
type Call struct {
	retrier  *Retrier
	start    time.Time
	attempts int  // how many have started
	inDoubt  bool // some attempt may have taken effect
}

// Begin starts a call, whose first attempt is due at once. If ctx has ended, it
// returns an [*Error].
func (r *Retrier) Begin(ctx context.Context) (Call, error) {
	if err := ctx.Err(); err != nil {
		return Call{}, &Error{Stop: err}
	}
	r.budget.deposit()
	return Call{retrier: r, start: time.Now(), attempts: 1}, nil
}

// Retry takes the error of an attempt, waits until the next one is due, and
// returns nil. If there is to be no further attempt, it returns an [*Error].
func (c *Call) Retry(ctx context.Context, err error) error { return c.retry(ctx, err, 0) }

// retry is Retry, but waits for at least minWait. A hedged call uses that to honour the hint
// of an attempt that failed earlier.
func (c *Call) retry(ctx context.Context, err error, minWait time.Duration) error {
	c.noteDoubt(err)
	wait, stop := c.plan(ctx, err, minWait)
	if stop == nil {
		stop = c.pause(ctx, err, wait)
	}
	if stop != nil {
		return c.giveUp(err, stop)
	}
	c.attempts++
	return nil
}

// noteDoubt remembers whether a failed attempt may have taken effect.
func (c *Call) noteDoubt(err error) { c.inDoubt = c.inDoubt || effect.InDoubt(err) }

func (c *Call) giveUp(last, stop error) error {
	return &Error{Attempts: c.attempts, Last: last, Stop: stop, inDoubt: c.inDoubt}
}

// plan returns the wait before the next attempt, or the reason why there is none. It asks the
// budget last, so that a retry which something else forbids costs nothing.
func (c *Call) plan(ctx context.Context, err error, minWait time.Duration) (wait time.Duration, stop error) {
	advice, ok := errors.AsType[Retryable](err)
	if !ok || !advice.Retryable() {
		return 0, ErrPermanent
	}
	wait = max(minWait, c.backoff(advice))
	if stop := c.barred(ctx, wait); stop != nil {
		return 0, stop
	}
	if paced, ok := advice.(Paced); ok && paced.Paced() || c.retrier.budget.withdraw() {
		return wait, nil
	}
	return 0, ErrNoBudget
}

// backoff returns the policy's delay or the error's hint, whichever is longer.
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
	case wait > policy.MaxElapsed-time.Since(c.start) || bounded && wait >= time.Until(deadline):
		return ErrNoTime
	}
	return nil
}

// pause tells OnRetry and sleeps for wait. It returns the error of ctx if that has ended.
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
