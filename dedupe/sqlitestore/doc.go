// Package sqlitestore keeps idempotency records in a SQLite file, without cgo.
//
// A step is acknowledged only once it is on disk, so records survive a crash of the
// process or of the machine. Concurrent steps share one commit. Processes on one machine
// can share the file, which must be on a local disk. Leases and expiry follow that
// machine's wall clock.
package sqlitestore
