// Package retry is a gRPC client interceptor that retries a call when that is
// safe, and no sooner than the server asks.
//
// What is safe depends on what is known of the method (see package method).
// The rows add up:
//
//   - Any method is retried on proof that the attempt did not run: a guarded
//     server's refusal with its pushback trailer, or Unavailable with no stream
//     opened.
//   - A keyed method, which is declared so or was given a key, is also retried
//     on Unavailable, on the attempt's own timeout, and on any server's pushback
//     or RetryInfo. Every attempt carries the same key.
//   - A safe method, which is IDEMPOTENT or NO_SIDE_EFFECTS, is also retried on
//     Internal, Unknown and DeadlineExceeded.
//
// A negative or malformed pushback always ends the call. A call that fails
// returns an [*Error], which keeps the gRPC status and says whether the write
// may have run.
//
// A server stream of a safe method is retried until its caller has a message or
// the header, so no message is ever repeated. Other streams pass through.
//
// With Config.HedgeDelay, a slow unary NO_SIDE_EFFECTS call gets a further
// attempt beside the first. No other method is hedged.
package retry
