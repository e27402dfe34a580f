package backoff

import (
	"context"
	"errors"
	"time"

	"github.com/grpcguard/grpcguard/internal/doubt"
)

// Config configures a [Retrier]. The zero value is ready to use.
type Config struct {
	// Policy bounds and spaces out the attempts of each call.
	Policy Policy

	// Budget bounds the retries of all calls, and may be shared between
	// retriers. By default the retrier has its own, of the default size.
	Budget *Budget

	// OnRetry, if set, is called before each wait, on the caller's goroutine.
	OnRetry func(context.Context, Event)
}

// Event describes a failed attempt that is about to be retried.
type Event struct {
	Attempt int           // the attempt that failed, counted from 1
	Err     error         // its error
	Wait    time.Duration // the time until the next one
}

// Retrier holds the settings that [Do] runs under. It is safe for concurrent
// use. Make one with [New].
type Retrier struct {
	policy  Policy
	budget  *Budget
	onRetry func(context.Context, Event)
}

// New returns a Retrier, or an error that names a bad field.
func New(cfg Config) (*Retrier, error) {
	if cfg.Budget == nil {
		var err error
		if cfg.Budget, err = NewBudget(BudgetConfig{}); err != nil {
			return nil, err
		}
	}
	if cfg.Budget.reserve == 0 {
		return nil, errors.New("backoff: Config.Budget must come from NewBudget")
	}
	return (&Retrier{budget: cfg.Budget, onRetry: cfg.OnRetry}).WithPolicy(cfg.Policy)
}

// WithPolicy returns a Retrier that has another policy, and shares r's budget
// and OnRetry.
func (r *Retrier) WithPolicy(p Policy) (*Retrier, error) {
	if err := p.validate(); err != nil {
		return nil, err
	}
	return &Retrier{policy: p.withDefaults(), budget: r.budget, onRetry: r.onRetry}, nil
}

// Do calls op until it succeeds, and returns its result. Attempts are counted
// from 1, and run on the caller's goroutine.
//
// Only a [Retryable] error is retried. That holds for an attempt that passed
// its AttemptTimeout too: it may have taken effect, so op must say that another
// is safe. The wait is the policy's delay or the error's RetryAfter, whichever
// is longer. If it would pass the deadline of ctx, or MaxElapsed, Do returns at
// once.
//
// Any error is an [*Error], and comes with the zero T.
func Do[T any](ctx context.Context, r *Retrier, op func(ctx context.Context, attempt int) (T, error)) (T, error) {
	var zero T
	if err := ctx.Err(); err != nil {
		return zero, &Error{Stop: err}
	}
	r.budget.Deposit()
	start, inDoubt := time.Now(), false
	for attempt := 1; ; attempt++ {
		result, err := try(ctx, r.policy.AttemptTimeout, attempt, op)
		if err == nil {
			return result, nil
		}
		inDoubt = inDoubt || doubt.In(err)
		if stop := r.pause(ctx, start, attempt, err); stop != nil {
			return zero, &Error{Attempts: attempt, Last: err, Stop: stop, inDoubt: inDoubt}
		}
	}
}

func try[T any](ctx context.Context, timeout time.Duration, attempt int, op func(context.Context, int) (T, error)) (T, error) {
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	return op(ctx, attempt)
}

// pause waits until the next attempt is due, or returns why there is none.
func (r *Retrier) pause(ctx context.Context, start time.Time, attempt int, err error) error {
	wait, stop := r.plan(ctx, start, attempt, err)
	if stop != nil {
		return stop
	}
	timer := time.NewTimer(wait)
	defer timer.Stop()
	if r.onRetry != nil {
		r.onRetry(ctx, Event{Attempt: attempt, Err: err, Wait: wait})
	}
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
	return ctx.Err()
}

// plan asks the budget last, so that it pays only for a retry that is due.
func (r *Retrier) plan(ctx context.Context, start time.Time, attempt int, err error) (wait time.Duration, stop error) {
	advice, ok := errors.AsType[Retryable](err)
	switch {
	case !ok || !advice.Retryable():
		return 0, ErrPermanent
	case attempt >= r.policy.MaxAttempts:
		return 0, ErrNoAttempts
	case errors.Is(ctx.Err(), context.Canceled):
		return 0, ctx.Err()
	}
	wait = max(advice.RetryAfter(), r.policy.Delay(attempt))
	deadline, bounded := ctx.Deadline()
	if wait > r.policy.MaxElapsed-time.Since(start) || bounded && wait >= time.Until(deadline) {
		return 0, ErrNoTime
	}
	if paced, ok := advice.(Paced); ok && paced.Paced() || r.budget.Withdraw() {
		return wait, nil
	}
	return 0, ErrNoBudget
}
