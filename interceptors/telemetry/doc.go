// Package telemetry reports what grpcguard does to OpenTelemetry.
//
// Give the [Observer] to the server preset and to the client preset. It records metrics
// whose names begin with "grpcguard", and adds an event to the call's span for all that is
// not routine: a refusal, a wait, a replay, a retry. It starts no spans of its own, so use it
// beside otelgrpc's stats handlers. No label holds an idempotency key or a caller's name.
//
// docs/operations.md lists the metrics, and the alerts that are worth having.
package telemetry
