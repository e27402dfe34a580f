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
// # Buckets
//
// The buckets use the generic cell rate algorithm (GCRA). Each stores the time at which it will
// be full again, and a take moves that time later. The arithmetic is in integers, so rounding
// errors don't add up.
//
// # Hints
//
// If every refused caller were told when the next token arrives, all would return at once and
// one would win. Instead each is given its own turn: the next refill that nobody else has been
// told of. A crowd thus comes back as a line. A hint is only advice and reserves no token, so
// whoever asks first is served.
//
//   - The line is at most 30 s long. Callers who find it full get a random time from 15 to 30 s,
//     or the time at which their tokens arrive if that is later.
//   - A caller whose deadline passes before its turn delays no caller who can wait.
//   - The line starts over when the bucket fills up, since its callers have not come back.
//   - Callers return a little late, and a small bucket can't save the refill meanwhile. So with
//     a burst of 1, turns are up to 2 ms further apart than refills.
//
// # Several rules
//
// [Rules] takes from the narrowest rule first, so a caller who is over its own limit never
// touches the tokens that it shares with others. If a later rule refuses, the earlier ones are
// refunded. A refund never leaves a bucket fuller than it would have been without the take, so it
// leaves out the tokens that the refill may have restored meanwhile.
//
// If the limit is replaced between a take and its refund, the refund is dropped when the burst
// fell, when the limit changed twice, or when the bucket is in Redis. The refill brings those
// tokens back.
//
// # The adaptive concurrency limit
//
// Behind a bottleneck, latency rises and falls with the work in flight, and elsewhere it does
// not. The adaptive limit tests for that in rounds. A round follows at least 16 consecutive calls
// to their end, and more when latency is noisy. The unloaded latency is that of work which does
// not have to queue for the bottleneck. The limit is in one of three phases:
//
//   - Open: no bottleneck is known. The limit starts at 16, and doubles after a round in which
//     calls waited. It also makes room for a call that has waited for half of MaxWait or of its
//     deadline. Probing starts when mean latency has risen by half three times over, when most
//     calls take 8 times as long as usual, or when a surge swamps the server.
//   - Probing: the limit is cut to half or less, or after a surge to the load that was being
//     served, to measure the unloaded latency. Holding starts when latency stops falling with the
//     limit. If the surge proves to be only slower work, the limit opens again.
//   - Holding: the limit keeps latency at 1.5 times the unloaded one. It probes again when latency
//     doubles or 16 rounds have passed, and opens when no call has to wait.
//
// A surge swamps the server when 16 calls in a row each take over 1.5 times the unloaded latency,
// while calls arrive at over twice both the present and the usual throughput. Both signs are
// needed: healthy growth slows no call, and a slower dependency brings no extra calls.
//
// In any phase, a round in which over a quarter of the calls time out halves the limit. A
// [TimedOut] call counts if it ran for at least the unloaded latency, and a [Late] one if it took
// over twice that.
//
// Once a bottleneck is known, a burst may still queue if it can drain within MaxWait. A queue
// longer than a quarter of the limit is served newest first, though lighter calls never pass the
// oldest. When the queue has not been empty for MaxWait, or over a fifth of the calls are shed,
// it shrinks to a quarter of the limit.
package limiter
