package concurrency

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/grpcguard/grpcguard/interceptors/internal/permit"
	"github.com/grpcguard/grpcguard/internal/refusal"
	"github.com/grpcguard/grpcguard/internal/wire"
	"github.com/grpcguard/grpcguard/limiter"
)

const (
	// closedHint is about how long a client needs to find another replica.
	closedHint = 250 * time.Millisecond
	// deadlineSlack allows for a client whose timeout arrives as a cancellation, just ahead of the server's own timer.
	deadlineSlack = 10 * time.Millisecond
)

// call is the context of a limited call, and its permit.Holder.
type call struct {
	context.Context
	from    *Interceptor
	method  string
	permit  limiter.Permit
	skipped bool
	counted bool // whether its admission has been reported
}

var _ permit.Holder = (*call)(nil)

func (c *call) Value(key any) any {
	if _, ok := key.(permit.ContextKey); ok {
		return c
	}
	return c.Context.Value(key)
}

func (c *call) Leave() { c.permit.Release(limiter.Skipped) }

func (c *call) Skip() { c.skipped = true }

func (c *call) Enter(ctx context.Context) (err error) {
	if c.permit.Held() {
		return nil
	}
	var asked time.Time
	if c.from.observer != nil {
		asked = time.Now()
	}
	c.permit, err = c.from.limit.Acquire(ctx, max(c.from.weights[c.method], 1))
	if c.from.observer != nil {
		c.report(ctx, asked, err)
	}
	if err != nil {
		return refuse(ctx, err)
	}
	c.skipped = false
	return nil
}

// finish releases the permit of a call whose handler returned err.
func (c *call) finish(err error) {
	code := status.Code(err)
	switch {
	case c.skipped:
		c.permit.Release(limiter.Skipped)
	case code == codes.DeadlineExceeded || errors.Is(err, context.DeadlineExceeded):
		c.permit.Release(limiter.TimedOut)
	case c.Err() == nil:
		c.permit.Release(limiter.Ran)
	default:
		c.permit.Release(c.deserted(code == codes.Canceled || errors.Is(err, context.Canceled)))
	}
}

// deserted judges a call whose caller has gone. A keyed handler is not cut short by that, so its latency is still true.
func (c *call) deserted(cutShort bool) limiter.Outcome {
	deadline, ok := c.Deadline()
	expired := ok && time.Until(deadline) < deadlineSlack
	switch {
	case expired && cutShort:
		return limiter.TimedOut
	case expired:
		return limiter.Late
	}
	return limiter.Ran
}

func refuse(ctx context.Context, err error) error {
	if shed, ok := errors.AsType[*limiter.OverloadedError](err); ok {
		return wire.Refuse(ctx, refusal.Hint(refusal.Overloaded, "the server is overloaded; retry after the delay given", shed.RetryAfter))
	}
	if errors.Is(err, limiter.ErrClosed) {
		return wire.Refuse(ctx, refusal.Hint(refusal.Overloaded, "the server is shutting down; retry after the delay given", refusal.Spread(closedHint)))
	}
	return status.FromContextError(err).Err()
}
