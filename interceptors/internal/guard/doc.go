// Package guard is the one way of a call through a guarded server:
//
//	describe → rate limit → admission → idempotency → handler
//
// [Guard.Describe] reads what the guards need to know of a call, once, from one policy snapshot.
// Serving the [Call] then fills in its [Answer]. Nothing here sets a header or a trailer: a
// [Transport] translates its own request into a call, and the answer into its own wire form.
//
// Admission has three stages for a unary call: the CPU gate, the adaptive limit of the method's
// pool, and the server's fixed limit. A stream only counts against its caller's cap.
//
// The preset in package interceptors is a Guard with all three parts. Packages ratelimit,
// concurrency and idempotency each wrap a Guard that has one.
package guard
