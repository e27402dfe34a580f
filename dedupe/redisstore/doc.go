// Package redisstore keeps idempotency records in Redis 7.0 or later, or in Valkey: one
// server, or a cluster. Replicas that share it run each key once between them.
//
// Records are as durable as the server's configuration. With "appendfsync everysec" a
// crash of the server can lose the last two seconds, and a failover can lose whatever the
// replica had not received. A key whose record was lost runs again. Where that will not
// do, use package pgstore.
package redisstore
