package retry

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/grpcguard/grpcguard/backoff"
	"github.com/grpcguard/grpcguard/internal/methods"
	"github.com/grpcguard/grpcguard/internal/wire"
)

// call is the state of one call across its attempts.
type call struct {
	name       string
	method     *methods.Method
	key        string // empty unless the call is keyed
	mayHaveRun bool   // some attempt lacks proof that it did not run

	opts      []grpc.CallOption
	optsArray [6]grpc.CallOption // holds opts for most calls, which saves an allocation

	// What grpc-go reports of the current attempt. It fills trailer and peer if it
	// opened a stream at any point, its own retries included. rpcs counts the RPCs
	// that it ended, and is 1 unless a later interceptor dropped our options,
	// answered by itself or made several.
	trailer metadata.MD
	peer    peer.Peer
	rpcs    int
}

// forgetAttempt clears our results and the caller's, which grpc-go would leave
// stale after an attempt that opens no stream.
func (c *call) forgetAttempt() {
	c.rpcs = 0
	for _, opt := range c.opts {
		switch opt := opt.(type) {
		case grpc.HeaderCallOption:
			*opt.HeaderAddr = nil
		case grpc.TrailerCallOption:
			*opt.TrailerAddr = nil
		case grpc.PeerCallOption:
			*opt.PeerAddr = peer.Peer{}
		}
	}
}

// judge decides what the failure of the attempt that ran under ctx allows.
func (c *call) judge(ctx context.Context, err error) *attemptError {
	st, ok := status.FromError(err)
	if !ok {
		st = status.FromContextError(err)
	}
	code, advice := st.Code(), wire.Read(st, c.trailer)
	// No refusal says both "stop" and "come back": that is a downstream server's
	// refusal, forwarded by a handler whose own server added the stop.
	forwarded := advice.Stop && advice.Hinted
	refused := advice.Refused && !forwarded && c.rpcs <= 1
	unsent := c.rpcs == 1 && c.trailer == nil && c.peer.Addr == nil
	if !refused && !unsent || advice.Reason.ReportsRun() {
		c.mayHaveRun = true
	}

	retryable := refused || unsent && code == codes.Unavailable
	if c.key != "" || c.method.Safe() {
		retryable = retryable || code == codes.Unavailable || advice.Hinted || timedOut(ctx, code)
	}
	if c.method.Safe() {
		retryable = retryable || code == codes.Internal || code == codes.Unknown || code == codes.DeadlineExceeded
	}
	return &attemptError{method: c.name, err: err, status: st, advice: advice, retryable: retryable && !advice.Stop}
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
	method    string
	err       error
	status    *status.Status
	advice    wire.Advice
	retryable bool
}

var _ backoff.Paced = (*attemptError)(nil)

func (e *attemptError) Error() string             { return e.err.Error() }
func (e *attemptError) Retryable() bool           { return e.retryable }
func (e *attemptError) RetryAfter() time.Duration { return e.advice.Delay }

// Paced needs the refusal to be this server's own: one that a handler forwards
// cost that handler's work.
func (e *attemptError) Paced() bool {
	return e.advice.Refused && (e.advice.Reason == wire.RateLimited || e.advice.Reason == wire.KeyInProgress)
}

// observe adapts the user's hook, which may be nil, to the retry loop's.
func observe(onRetry func(context.Context, Event)) func(context.Context, backoff.Event) {
	if onRetry == nil {
		return nil
	}
	return func(ctx context.Context, e backoff.Event) {
		attempt, _ := errors.AsType[*attemptError](e.Err)
		reason := attempt.status.Code().String()
		if attempt.advice.Reason.Known() {
			reason = string(attempt.advice.Reason)
		}
		onRetry(ctx, Event{Method: attempt.method, Attempt: e.Attempt, Reason: reason, Err: attempt.err, Wait: e.Wait})
	}
}
