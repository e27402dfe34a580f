// Package concurrency caps how many unary handlers a gRPC server runs at once, and how many
// streams each caller has open. The cap on handlers is a number that you give, or with
// Config.Adaptive one that follows the server's capacity.
//
// # The way of a unary call
//
// Under any limit, a call passes these stages, within one Config.MaxWait:
//
//  1. It waits while the process has no processor free.
//  2. With Adaptive, it takes a permit of its method's pool. Each pool finds its own limit, so a
//     method whose dependency is sick does not shed the others. Methods that share a dependency
//     can name one pool: see package method.
//  3. With MaxInFlight, it takes a permit of the whole server.
//
// Each stage serves the higher priority first, and shares what it has equally among callers.
// A call's priority is the one that its method declares, or the answer of Config.PriorityOf.
// Its client can lower that with the header grpcguard-priority, but never raise it.
//
// If a queue is full or the wait too long, a call gets Unavailable with the reason OVERLOADED, and
// its own time to come back in google.rpc.RetryInfo and in the trailer grpc-retry-pushback-ms.
// A permit is held until the handler returns, even if its client has left.
//
// # Streams
//
// Streams hold no permit: they may stay open for hours while doing nothing. One that would put
// its caller over Config.MaxStreams gets OVERLOADED at once.
//
// # In a chain
//
// Put the interceptor after authentication and the rate limit, and before idempotency. A shed
// call then costs no store write, and a duplicate gives its permits back while it waits.
package concurrency
