package retry

import (
	"context"
	"time"

	"google.golang.org/grpc/status"

	"github.com/grpcguard/grpcguard/backoff"
	"github.com/grpcguard/grpcguard/interceptors/internal/priority"
	"github.com/grpcguard/grpcguard/internal/wire"
)

// attempt is one try at a call. This file is the gate that every attempt passes, whether it
// is unary, hedged or a stream: beginAttempt before anything is sent, and end once its
// result is known. Whatever must see or steer all attempts belongs in those two.
//
// A stream that its caller abandons has no result, so its last attempt may never reach end.
// The one attempt of a stream that is not retried ends as soon as that stream is open.
type attempt struct {
	call *call
	ctx  context.Context // the context to send the RPC with

	// The sender fills these in before it calls end.
	report       report
	unrepeatable bool // see facts.unrepeatable
}

// beginAttempt starts an attempt that runs under ctx. Hedged attempts call it concurrently.
func (c *call) beginAttempt(ctx context.Context) *attempt {
	if c.opts.lowPriority || priority.ServingLow(ctx) {
		ctx = priority.SendLow(ctx)
	}
	return &attempt{call: c, ctx: ctx}
}

// end takes the attempt's result. It returns nil for a success, and otherwise the
// *attemptError that tells package backoff what may follow.
func (a *attempt) end(err error) error {
	if err == nil {
		return nil
	}
	return a.fail(err)
}

// fail gathers the facts of a failure, has them judged, and records the verdict in the call.
func (a *attempt) fail(err error) *attemptError {
	st := wire.StatusOf(err)
	c, advice := a.call, wire.Read(st, a.report.trailer)
	v := judge(facts{
		keyed:          c.key != "",
		safe:           c.method.Safe(),
		writes:         c.method.Writes(),
		code:           st.Code(),
		advice:         advice,
		unsent:         a.report.unsent(),
		severalRPCs:    a.report.rpcs > 1,
		deadlinePassed: deadlinePassed(a.ctx),
		unrepeatable:   a.unrepeatable,
	})
	c.record(v)
	return &attemptError{attempt: a, err: err, status: st, advice: advice, verdict: v}
}

// deadlinePassed reads the clock, and not ctx.Err, because the server resets the stream at
// the same deadline, and that reset can arrive before the context's timer fires.
func deadlinePassed(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ok && time.Until(deadline) <= 0
}

// attemptError presents a failed attempt and its verdict to package backoff.
type attemptError struct {
	attempt *attempt
	err     error
	status  *status.Status
	advice  wire.Advice
	verdict verdict
}

var (
	_ backoff.Paced        = (*attemptError)(nil)
	_ backoff.Inconclusive = (*attemptError)(nil)
)

func (e *attemptError) Error() string             { return e.err.Error() }
func (e *attemptError) Retryable() bool           { return e.verdict.retryable }
func (e *attemptError) RetryAfter() time.Duration { return e.advice.Delay }
func (e *attemptError) Paced() bool               { return e.verdict.paced }
func (e *attemptError) Inconclusive() bool        { return e.verdict.inconclusive }
