// Package redislimit shares rate limits among processes, through Redis 7.0 or
// later, Valkey or Redis Cluster.
//
// A [Store] goes in [limiter.RulesConfig], or in the Config of the rate limit
// interceptor or the server preset. Its buckets have the arithmetic and the
// staggered hints of those in memory, on the server's clock. Processes share a
// bucket if they use the same prefix, and a rule of the same name and scope.
// A bucket keeps its tokens when the rule's limit changes.
//
// Concurrent takes share round trips. A take whose context has already ended
// returns its error. One that has begun runs to its answer, which takes at most
// about twice [Config.Timeout], so that no token is taken without a receipt.
//
// # Outages
//
// After an error or a timeout, takes are decided at once from buckets in this
// process's memory, so each process admits the whole limit. With
// [Config.FailClosed] they return [limiter.ErrStoreUnavailable] instead. The Store
// logs the outage, probes in the background, and goes back to Redis by itself.
package redislimit
