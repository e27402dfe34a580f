// Package permit lets the idempotency interceptor reach the permit that the
// concurrency interceptor holds for a call, without either importing the other.
package permit

import "context"

// Holder is one call's permit. It is used only on the call's own goroutine,
// before the concurrency interceptor returns.
type Holder interface {
	// Leave gives the permit back while the call only waits. It does nothing if none is held.
	Leave()
	// Enter takes a permit again, queueing like a new call. It does nothing if one is held.
	// Its error is the call's answer, with the refusal's trailer already set.
	Enter(ctx context.Context) error
	// Skip says that the handler did not run, so the call's latency says nothing about load.
	Skip()
}

// ContextKey is the context key of a call's Holder. A Holder that is itself the
// call's context answers it in Value, which saves an allocation.
type ContextKey struct{}

// FromContext returns the call's permit, or nil if the call is not limited.
func FromContext(ctx context.Context) Holder {
	holder, _ := ctx.Value(ContextKey{}).(Holder)
	return holder
}
