// Package interceptors guards a gRPC service with one option list for the server and one
// for the client: a write that is retried takes effect once, a busy server stays up, and
// its clients come back when it has room.
//
// [NewServer] puts the server's parts in the order in which they work together:
//
//	recovery → your interceptors → rate limit → concurrency limit → idempotency → handler
//
// Your interceptors run first, so no replay skips authentication. A call that is
// limited or shed costs no store write, and a duplicate that only waits holds no permit.
//
// [DialOptions] gives a client retries that follow the server's hints, and that repeat a
// write only under an idempotency key or on proof that it did not run.
//
// Each part can also be used alone: see the packages ratelimit, concurrency, idempotency
// and retry. Package method declares which methods take a key, and package caller names
// who is calling.
package interceptors
