package backoff

import "time"

// Retryable is an error that knows whether its operation may be tried again.
// [Do] finds it with errors.As, so the outermost one in a chain decides.
type Retryable interface {
	error
	// Retryable reports whether another attempt is safe and may succeed.
	Retryable() bool
	// RetryAfter is the least time to wait before that attempt, or zero.
	RetryAfter() time.Duration
}

// Paced is a [Retryable] whose retry may be free of the [Budget]. Implement it for
// an error by which a healthy dependency says when to come back, as a rate
// limiter does. Such retries don't add to an outage, so they need no budget.
type Paced interface {
	Retryable
	// Paced reports whether the retry is free.
	Paced() bool
}

// Inconclusive is an error that is not retryable, but need not end a hedged call.
// Implement it for an error that concerns one attempt only, as when a limit turns
// a hedge away while the first attempt may still succeed.
type Inconclusive interface {
	Retryable
	// Inconclusive reports whether [Hedge] should let the running attempts finish.
	Inconclusive() bool
}

// Transient marks err as worth another attempt. It returns nil for nil.
func Transient(err error) error { return mark(err, true, 0) }

// After marks err as worth another attempt, no sooner than delay from now.
// It returns nil for nil.
func After(err error, delay time.Duration) error { return mark(err, true, delay) }

// Permanent marks err as not to be retried, whatever the errors inside it say.
// It returns nil for nil.
func Permanent(err error) error { return mark(err, false, 0) }

func mark(err error, retryable bool, delay time.Duration) error {
	if err == nil {
		return nil
	}
	return &markedError{err, retryable, delay}
}

type markedError struct {
	error
	retryable bool
	delay     time.Duration
}

func (e *markedError) Unwrap() error             { return e.error }
func (e *markedError) Retryable() bool           { return e.retryable }
func (e *markedError) RetryAfter() time.Duration { return e.delay }
