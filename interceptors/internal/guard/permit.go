package guard

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/grpcguard/grpcguard/internal/refusal"
	"github.com/grpcguard/grpcguard/limiter"
	"github.com/grpcguard/grpcguard/observe"
)

const (
	// closedHint is about how long a client needs to find another replica.
	closedHint = 250 * time.Millisecond
	// deadlineSlack allows for a client whose timeout arrives as a cancellation, just ahead of the server's own timer.
	deadlineSlack = 10 * time.Millisecond
)

// permit is one call's place under the concurrency limit. As a dedupe.Permit, it lets a duplicate give that place back while it only waits.
type permit struct {
	from    *admission
	ctx     context.Context // The call's.
	method  string
	weight  int
	held    limiter.Permit
	skipped bool // The handler did not run, so the call's latency says nothing about load.
	counted bool // The Observer has been told of its admission.
}

// Leave implements dedupe.Permit.
func (p *permit) Leave() { p.held.Release(limiter.Skipped) }

// Enter implements dedupe.Permit. It queues like a new call.
func (p *permit) Enter(ctx context.Context) (err error) {
	if p.held.Held() {
		return nil
	}
	asked := time.Now()
	p.held, err = p.from.limit.Acquire(ctx, p.weight)
	p.report(ctx, asked, err)
	if shed, ok := errors.AsType[*limiter.OverloadedError](err); ok {
		return refusal.Hint(refusal.Overloaded, refusal.Overloaded.Message(), shed.RetryAfter)
	}
	if errors.Is(err, limiter.ErrClosed) {
		return refusal.Hint(refusal.Overloaded, "the server is shutting down; retry after the delay given", refusal.Spread(closedHint))
	}
	return err
}

// report tells how a request for a permit ended. A duplicate that takes its permit again is not admitted twice.
func (p *permit) report(ctx context.Context, asked time.Time, err error) {
	event := observe.Event{Kind: observe.Shed, Method: p.method}
	switch {
	case p.from.observer == nil, err == nil && p.counted:
		return
	case err == nil:
		event.Kind, event.Duration, p.counted = observe.Admitted, time.Since(asked), true
	case errors.Is(err, ctx.Err()):
		event.Kind = observe.Abandoned
	}
	p.from.observer.Observe(ctx, event)
}

func (p *permit) skip() {
	if p != nil {
		p.skipped = true
	}
}

// finish gives back the permit of a call that ended in err, and tells an adaptive limit what its latency means.
func (p *permit) finish(err error) { p.held.Release(p.outcome(err)) }

func (p *permit) outcome(err error) limiter.Outcome {
	ctx, code := p.ctx, status.Code(err)
	if p.skipped {
		return limiter.Skipped
	}
	if code == codes.DeadlineExceeded || errors.Is(err, context.DeadlineExceeded) {
		return limiter.TimedOut
	}
	switch deadline, ok := ctx.Deadline(); {
	case ctx.Err() == nil || !ok || time.Until(deadline) >= deadlineSlack:
		return limiter.Ran
	case code == codes.Canceled || errors.Is(err, context.Canceled):
		return limiter.TimedOut
	}
	return limiter.Late // A keyed handler is not cut short by its caller's deadline, so its latency is still true.
}

type permitKey struct{}

// handOn is for a concurrency interceptor that is used alone. An idempotency interceptor that the
// user has chained after it is another Guard, which can reach the permit only through the context.
func (p *permit) handOn(ctx context.Context) context.Context {
	if p == nil {
		return ctx
	}
	return context.WithValue(ctx, permitKey{}, p)
}

// heldPermit returns the call's permit, from this Guard or from one that is chained before it, or nil.
func (c *Call) heldPermit() *permit {
	if c.guard.admission != nil {
		return c.permit
	}
	p, _ := c.ctx.Value(permitKey{}).(*permit)
	return p
}
