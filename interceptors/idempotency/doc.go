// Package idempotency is a server interceptor that runs each keyed unary call once,
// and gives its duplicates the same reply, headers and trailers.
//
// A call's key is its idempotency-key header, or a request field that its method declares.
// Keys are scoped to the caller and the method. Put the interceptor after authentication,
// so that a replay cannot skip it; the preset in package interceptors does.
//
// Once a handler has begun, its client cannot cancel it, so that a retry joins the run
// instead of starting another. What becomes of the key depends on how the handler ends:
//
//   - A reply is stored and replayed, and so is an error marked with dedupe.Final.
//   - A timeout, a cancellation, an error marked with dedupe.Unknown, or a retry.Error from
//     a write that may have run, leaves the outcome unknown. On a method that is strict or
//     has a [Recovery], so do a panic, Unavailable, Internal, Unknown and DataLoss.
//   - Any other error frees the key.
//
// Handlers can use dedupe.DerivedKey and dedupe.CheckLease on their context.
package idempotency
