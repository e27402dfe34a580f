// Package control finds a concurrency limit. A [Sampler] follows calls and makes samples of them,
// and a [Controller] takes those samples and gives a limit. Package limiter says how it behaves.
package control
