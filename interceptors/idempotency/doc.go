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
//   - An error marked with dedupe.NotDone frees the key. The mark is ignored if we saw the
//     handler write, through the retrying client or in a nested dedupe.Do.
//   - A rejection frees the key: InvalidArgument, NotFound, AlreadyExists, PermissionDenied,
//     FailedPrecondition, OutOfRange, Unauthenticated or Unimplemented. It is stored and
//     replayed instead if we saw a write, or if the method is strict.
//   - Any other error, a timeout or a panic leaves the outcome unknown.
//
// So a handler has one duty: it rejects a request only if nothing has happened.
//
// Handlers can use dedupe.DerivedKey and dedupe.CheckLease on their context.
//
// On every call, keyed or not, the interceptor also keeps a handler from passing on another
// server's refusal as this server's own.
package idempotency
