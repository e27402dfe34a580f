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

// Paced is a [Retryable] whose retry may be free of the [Budget]. It is for a
// healthy dependency that schedules its callers' return, as a rate limiter does.
type Paced interface {
	Retryable
	// Paced reports whether the retry is free.
	Paced() bool
}

// Inconclusive is an error that, though not retryable, may say nothing of the
// other attempts of a hedged call, as when a dependency turns one of them away.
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
