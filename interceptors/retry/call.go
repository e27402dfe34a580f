package retry

import (
	"context"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/grpcguard/grpcguard/backoff"
	"github.com/grpcguard/grpcguard/interceptors/internal/methods"
	"github.com/grpcguard/grpcguard/internal/refusal"
	"github.com/grpcguard/grpcguard/internal/wire"
)

// call is the state of one call across its attempts.
type call struct {
	name       string
	method     *methods.Method
	key        string      // empty unless the call is keyed
	mayHaveRun atomic.Bool // some attempt lacks proof that it did not run
	inDoubt    atomic.Bool // some attempt may have taken effect, and nothing says whether it did
	stored     atomic.Bool // some attempt got a rejection that its server has stored

	opts      []grpc.CallOption
	optsArray [6]grpc.CallOption // holds opts for most calls, which saves an allocation

	report report // of the current attempt, where attempts are unary and take turns
}

// judge decides what the failure of the attempt that ran under ctx allows.
// Attempts may call it concurrently.
func (c *call) judge(ctx context.Context, r *report, err error) *attemptError {
	st, ok := status.FromError(err)
	if !ok {
		st = status.FromContextError(err)
	}
	code, advice := st.Code(), wire.Read(st, r.trailer)
	// No refusal says both "stop" and "come back": that is a downstream server's
	// refusal, forwarded by a handler whose own server added the stop.
	forwarded := advice.Stop && advice.Hinted
	refused := advice.Refused && !forwarded && r.rpcs <= 1
	unsent := r.rpcs == 1 && r.trailer == nil && r.peer.Addr == nil
	if !refused && !unsent || advice.Reason.ReportsRun() {
		c.mayHaveRun.Store(true)
		// A reason counts before the code: REPLY_NOT_KEPT has the code of a rejection, and is none.
		plain := advice.Reason == "" && advice.Outcome != wire.InDoubt && r.rpcs <= 1
		switch {
		case plain && advice.Outcome == wire.NotDone && c.key != "":
		case !plain || !wire.Rejects(code):
			c.inDoubt.Store(true)
		case advice.Stop:
			c.stored.Store(true)
		}
	}

	retryable := refused || unsent && code == codes.Unavailable
	if c.key != "" || c.method.Safe() {
		retryable = retryable || code == codes.Unavailable || advice.Hinted || timedOut(ctx, code)
	}
	if c.method.Safe() {
		retryable = retryable || code == codes.Internal || code == codes.Unknown || code == codes.DeadlineExceeded
	}
	return &attemptError{call: c, report: r, err: err, status: st, advice: advice, retryable: retryable && !advice.Stop}
}

// timedOut reports whether an attempt ended at its deadline. If that was the
// caller's deadline too, the loop has no time left and stops. It reads the clock
// because the server's reset can arrive before the context's timer fires.
func timedOut(ctx context.Context, code codes.Code) bool {
	deadline, ok := ctx.Deadline()
	return ok && time.Until(deadline) <= 0 && (code == codes.DeadlineExceeded || code == codes.Canceled)
}

// attemptError is a failed attempt, in the terms of the retry loop.
type attemptError struct {
	call      *call
	report    *report
	err       error
	status    *status.Status
	advice    wire.Advice
	retryable bool
}

var (
	_ backoff.Paced        = (*attemptError)(nil)
	_ backoff.Inconclusive = (*attemptError)(nil)
)

func (e *attemptError) Error() string             { return e.err.Error() }
func (e *attemptError) Retryable() bool           { return e.retryable }
func (e *attemptError) RetryAfter() time.Duration { return e.advice.Delay }

// Paced needs the refusal to be this server's own: one that a handler forwards
// cost that handler's work.
func (e *attemptError) Paced() bool {
	return e.advice.Refused && (e.advice.Reason == refusal.RateLimited || e.advice.Reason == refusal.KeyInProgress)
}

// Inconclusive keeps a hedge that some limit turned away from failing a call
// that would have succeeded without it.
func (e *attemptError) Inconclusive() bool {
	return e.advice.Stop || e.status.Code() == codes.ResourceExhausted
}
