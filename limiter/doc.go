// Package limiter bounds how often work starts and how much of it runs at once.
// It knows nothing of gRPC and starts no goroutine.
//
//   - [Bucket] is one token bucket.
//   - [Keyed] is a bucket for each key, in bounded memory.
//   - [Rules] charges a call to several limits, all or none. They can be replaced while in use,
//     and package redislimit shares them among processes.
//   - [Concurrency] caps the work in flight, behind a short queue.
//
// All are safe for concurrent use.
//
// # Hints
//
// If every refused caller were told when the next token arrives, all would
// return at once and one would win. A refusal instead names the next refill that
// has not been named to anyone else, so a crowd comes back as a line. A hint is
// advice and holds no token: whoever asks first is served. The line starts over
// once the bucket fills up unused.
package limiter
