// Package observe is the one hook through which every part of grpcguard says what it does.
//
// Each Config has an Observer field. While it is nil, observing costs one comparison.
// Package telemetry implements [Observer] for OpenTelemetry, and any other system can be
// served by two methods.
//
// No event holds an idempotency key or a caller's name, and clients cannot invent a value
// for any field, so all of them are safe as metric labels.
package observe
