// Package concurrency caps how many unary handlers a gRPC server runs at once.
// The cap is a number that you give, or with Config.Adaptive one that follows the server's capacity.
//
// A call over the cap waits in a short queue. If the queue is full or the wait
// too long, the call gets Unavailable with the reason OVERLOADED, and its own time
// to come back in google.rpc.RetryInfo and in the trailer grpc-retry-pushback-ms.
//
// A permit is held until the handler returns, even if its client has left.
// Streams hold none: they may stay open for hours while doing nothing.
//
// Put the interceptor after the rate limit and before idempotency. A shed call
// then costs no store write, and a duplicate gives its permit back while it waits.
package concurrency
