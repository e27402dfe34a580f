// Package retry is a gRPC client interceptor that retries a unary call when
// that is safe, and no sooner than the server asks. Streams pass through.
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
package retry
