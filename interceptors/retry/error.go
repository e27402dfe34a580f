package retry

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/grpcguard/grpcguard/backoff"
	"github.com/grpcguard/grpcguard/internal/effect"
	"github.com/grpcguard/grpcguard/internal/refusal"
	"github.com/grpcguard/grpcguard/internal/wire"
	"github.com/grpcguard/grpcguard/observe"
)

// Error is the error of every unary call, and every safe server stream, that
// fails through the interceptor.
//
// To package status it is the last attempt's status, with its code, message and
// details, unless the caller's context ended the wait for another attempt. Then
// its code is the context's, and Last holds that status. errors.Is and errors.As
// see both Last and Stop.
type Error struct {
	// Key is the idempotency key of every attempt, or empty if the call was not
	// keyed. To learn what became of the write, call again with [WithKey].
	Key string

	// Attempts is 0 if the call failed before its first attempt.
	Attempts int

	// MayHaveRun is false only if there is proof, for every attempt, that no
	// handler ran, and none was told that the key had run. An error that a handler
	// returned is no such proof. It says nothing of other calls with the same key.
	MayHaveRun bool

	// Reason is the reason in the last attempt's grpcguard ErrorInfo, such as
	// "RATE_LIMITED", or empty if it had none.
	Reason string

	// RetryAfter is how long the last attempt's server asked its caller to stay
	// away, or zero if it gave no hint or said not to retry.
	RetryAfter time.Duration

	// Last is the error of the last attempt, or nil if there was none.
	Last error

	// Stop says why there was no further attempt: see [backoff.Error].
	Stop error

	status          *status.Status
	inDoubt, stored bool
}

// Error leaves the key out, because a handler that wraps the error sends its text to its own caller.
func (e *Error) Error() string {
	outcome := "did not run"
	if e.MayHaveRun {
		outcome = "may have run"
	}
	return fmt.Sprintf("%v (attempts: %d, %s)", e.GRPCStatus(), e.Attempts, outcome)
}

// GRPCStatus returns the call's status, for package status.
func (e *Error) GRPCStatus() *status.Status { return e.status }

// Unwrap returns Last, if there is one, and Stop.
func (e *Error) Unwrap() []error { return (&backoff.Error{Last: e.Last, Stop: e.Stop}).Unwrap() }

// InDoubt reports whether the call may have changed something, with nothing to say whether it
// did. That is so if it may have run, unless its method is NO_SIDE_EFFECTS, or every attempt that
// ran was rejected or was said by its server to have done nothing. When a deduplicated handler
// returns such an error, its own outcome is unknown.
func (e *Error) InDoubt() bool { return e.inDoubt }

// Is lets a deduplicated handler's guard see a write that was made on another context than the handler's.
func (e *Error) Is(target error) bool { return target == effect.ErrWrote && (e.inDoubt || e.stored) }

// failed turns the retry loop's error into the caller's.
func (i *Interceptor) failed(ctx context.Context, c *call, err error) *Error {
	loop, _ := errors.AsType[*backoff.Error](err)
	if errors.Is(loop.Stop, backoff.ErrNoBudget) {
		i.observe(ctx, observe.BudgetSpent, c)
	}
	e := &Error{
		Key:        c.key,
		Attempts:   loop.Attempts,
		MayHaveRun: c.mayHaveRun.Load(),
		Stop:       loop.Stop,
		inDoubt:    c.inDoubt.Load() && c.method.Writes(),
		stored:     c.stored.Load() && c.method.Writes(),
	}
	last, attempted := errors.AsType[*attemptError](loop.Last)
	if !attempted {
		e.status = status.FromContextError(loop.Stop)
		return e
	}
	e.Last, e.Reason, e.status = last.err, string(last.advice.Reason), last.status
	if !last.advice.Stop {
		e.RetryAfter = last.advice.Delay
	}
	if errors.Is(loop.Stop, context.Canceled) || errors.Is(loop.Stop, context.DeadlineExceeded) {
		e.status = status.Newf(status.FromContextError(loop.Stop).Code(), "%v while waiting to retry after %v: %s",
			loop.Stop, last.status.Code(), last.status.Message())
	}
	return e
}

// badOption is the error of a call whose options are bad.
func badOption(cause error) *Error {
	return &Error{Stop: backoff.ErrPermanent, status: status.New(codes.InvalidArgument, "retry: "+cause.Error())}
}

// badKey is the error of a call that its server would refuse for its key, and that is therefore not sent.
func badKey(cause error) *Error {
	reason := refusal.KeyInvalid
	if errors.Is(cause, errRelayedWithoutKey) {
		reason = refusal.KeyMissing
	}
	st, _ := wire.Encode(refusal.Stop(reason, "retry: "+cause.Error()))
	return &Error{Reason: string(reason), Stop: backoff.ErrPermanent, status: st}
}
