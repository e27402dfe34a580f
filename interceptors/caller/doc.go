// Package caller names who is calling. The name selects the caller's rate limit
// and scopes its idempotency keys, so that no caller sees another's reply.
//
// A name must come from authentication, and must stay the same between attempts:
// use an account or a service identity, never a bearer token, which a client may
// refresh while it retries.
package caller
