// Package pgstore keeps idempotency records in PostgreSQL. Replicas that share the
// database run each key once between them, and a step is acknowledged only once it is on disk.
//
// A handler whose own data is in the same database can have exactly once, with no Recover
// function: it ends its transaction with [Commit], so that its write and its stored reply
// commit together or not at all.
//
// The store keeps no state in a session and names no prepared statement, so it works through
// PgBouncer in transaction mode. Its tables and functions, whose names begin with "grpcguard_",
// go in the first schema of the search path.
package pgstore
