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

// watchBudget offers the budget to the observer as a gauge. An Interceptor has no Close, so
// the watch stops when i is garbage collected. Its interceptor functions keep i alive while
// they are in use. The gauge must hold no reference to i, or i would never be collected.
func (i *Interceptor) watchBudget(budget *backoff.Budget) {
	if i.observer != nil {
		stop := i.observer.Watch(observe.RetryBudget, budget.Available)
		runtime.AddCleanup(i, func(stop func()) { stop() }, stop)
	}
}

// retryHook adapts the user's hooks, either of which may be nil, to the retry loop's.
func retryHook(onRetry func(context.Context, Event), observer observe.Observer) func(context.Context, backoff.Event) {
	if onRetry == nil && observer == nil {
		return nil
	}
	return func(ctx context.Context, e backoff.Event) {
		failure, _ := errors.AsType[*attemptError](e.Err)
		c := failure.attempt.call
		if observer != nil {
			observer.Observe(ctx, observe.Event{Kind: observe.Retried, Method: c.method.Name, Detail: failure.reason(), Duration: e.Wait})
		}
		if onRetry != nil {
			onRetry(ctx, Event{Method: c.name, Attempt: e.Attempt, Reason: failure.reason(), Err: failure.err, Wait: e.Wait})
		}
	}
}

// reason names the failure: a known refusal, or else the status code. The names are a fixed
// set, whatever the server sent, so they are safe as the label of a metric.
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
