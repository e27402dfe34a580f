package retry

import (
	"context"
	"errors"
	"runtime"

	"google.golang.org/grpc/codes"

	"github.com/grpcguard/grpcguard/backoff"
	"github.com/grpcguard/grpcguard/observe"
)

func (i *Interceptor) observe(ctx context.Context, kind observe.Kind, c *call) {
	if i.observer != nil {
		i.observer.Observe(ctx, observe.Event{Kind: kind, Method: c.method.Name})
	}
}

// watchBudget offers the gauge for as long as i is reachable, which it is from
// each of its interceptor functions. The gauge itself must not reach i.
func (i *Interceptor) watchBudget() {
	if i.observer != nil {
		stop := i.observer.Watch(observe.RetryBudget, i.retrier.Budget().Available)
		runtime.AddCleanup(i, func(stop func()) { stop() }, stop)
	}
}

// retryHook adapts the user's hooks, either of which may be nil, to the retry loop's.
func retryHook(onRetry func(context.Context, Event), observer observe.Observer) func(context.Context, backoff.Event) {
	if onRetry == nil && observer == nil {
		return nil
	}
	return func(ctx context.Context, e backoff.Event) {
		attempt, _ := errors.AsType[*attemptError](e.Err)
		if observer != nil {
			observer.Observe(ctx, observe.Event{Kind: observe.Retried, Method: attempt.call.method.Name, Detail: attempt.reason(), Duration: e.Wait})
		}
		if onRetry != nil {
			onRetry(ctx, Event{Method: attempt.call.name, Attempt: e.Attempt, Reason: attempt.reason(), Err: attempt.err, Wait: e.Wait})
		}
	}
}

// reason comes from a fixed set, whatever the server sent, so it can be a label.
func (e *attemptError) reason() string {
	switch code := e.status.Code(); {
	case e.advice.Reason.Known():
		return string(e.advice.Reason)
	case code > codes.Unauthenticated:
		return codes.Unknown.String()
	default:
		return code.String()
	}
}
