// Package pgstore keeps idempotency records in PostgreSQL. Replicas that share the
// database run each key once between them, and a step is acknowledged only once it is on disk.
//
// A handler whose own data is in the same database can take effect exactly once, with no
// Recover function: it ends its transaction with [Commit], so that its write and its stored reply
// commit together or not at all.
//
// The store keeps no state in a session and names no prepared statement, so it works through
// PgBouncer in transaction mode. Its tables and functions, whose names begin with "grpcguard_",
// go in the first schema of the search path.
//
// # How it works
//
// Concurrent steps are sent as one batch to one SQL function, so they share a round trip and a
// wait for the disk. They wait for the disk even where synchronous_commit is off. A batch skips a
// row that another transaction has locked, and that step alone is tried again for about a second.
//
// Batches use up to two of the pool's connections, and the deletion of expired rows one more.
// Leases are renewed over a connection of the store's own, which outcomes use too when the pool
// is full. See [Config.Reserve].
package pgstore
