// Package redisstore keeps idempotency records in Redis 7.0 or later, or in Valkey: one
// server, or a cluster. Replicas that share it run each key once between them.
//
// Records are as durable as the server's configuration. With "appendfsync everysec" a
// crash of the server can lose the last two seconds, and a failover can lose whatever the
// replica had not received. A key whose record was lost runs again. Where that will not
// do, use package pgstore.
//
// # How it works
//
// A record is one string, under [Config.Prefix] and a hash of the idempotency key, and Redis itself
// expires it. A claim is one SET, and the other steps run in a Lua script that checks the record's
// owner. Concurrent steps share a round trip. On a cluster each is sent alone, so that a stalled
// node delays only its own keys.
package redisstore
