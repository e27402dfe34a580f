package backoff

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"time"
)

const (
	defaultMaxAttempts = 5
	defaultBaseDelay   = 100 * time.Millisecond
	defaultMaxDelay    = 5 * time.Second
	defaultMaxElapsed  = 2 * time.Minute
)

// Jitter says how a delay is randomised.
type Jitter int

const (
	// FullJitter waits from zero to the whole delay, so that callers who failed
	// together don't return together.
	FullJitter Jitter = iota
	// NoJitter waits for exactly the delay.
	NoJitter
)

// Policy bounds and spaces out the attempts of one call. The zero value is the
// default policy.
type Policy struct {
	// MaxAttempts counts the first attempt too, so 1 turns retries off.
	// Default 5.
	MaxAttempts int

	// BaseDelay is the delay after the first attempt. It doubles after each
	// further one. Default 100 ms, or MaxDelay if that is less.
	BaseDelay time.Duration

	// MaxDelay caps the doubling, but not a wait that an error asks for.
	// Default 5 s, or BaseDelay if that is more.
	MaxDelay time.Duration

	// MaxElapsed is the latest that an attempt may start, counted from the start
	// of the first. It never cuts an attempt short. Default 2 minutes.
	MaxElapsed time.Duration

	// AttemptTimeout limits the context of each attempt. By default only the
	// caller's deadline does.
	AttemptTimeout time.Duration

	// Jitter defaults to FullJitter.
	Jitter Jitter

	// Rand returns a number from 0 to 1, and other values are clamped. It must be
	// safe for concurrent use. Default [rand.Float64].
	Rand func() float64
}

// Delay returns the backoff after the given attempt, counted from 1:
// min(BaseDelay * 2^(attempt-1), MaxDelay), jittered. It never overflows.
func (p Policy) Delay(attempt int) time.Duration {
	p = p.withDefaults()
	doublings := max(attempt, 1) - 1
	delay := p.MaxDelay
	if p.BaseDelay <= p.MaxDelay>>doublings {
		delay = p.BaseDelay << doublings
	}
	if p.Jitter == NoJitter {
		return delay
	}
	// Compare as floats: the largest Durations round up to one that no int64 holds.
	switch jittered := p.Rand() * float64(delay); {
	case jittered <= 0:
		return 0
	case jittered < float64(delay):
		return time.Duration(jittered)
	default:
		return delay
	}
}

func (p Policy) withDefaults() Policy {
	p.MaxAttempts = cmp.Or(p.MaxAttempts, defaultMaxAttempts)
	p.MaxDelay = cmp.Or(p.MaxDelay, max(defaultMaxDelay, p.BaseDelay))
	p.BaseDelay = cmp.Or(p.BaseDelay, min(defaultBaseDelay, p.MaxDelay))
	p.MaxElapsed = cmp.Or(p.MaxElapsed, defaultMaxElapsed)
	if p.Rand == nil {
		p.Rand = rand.Float64
	}
	return p
}

// validate runs before withDefaults, so that it blames only a field that was set.
func (p Policy) validate() error {
	if p.MaxDelay > 0 && p.BaseDelay > p.MaxDelay {
		return fmt.Errorf("backoff: Policy.BaseDelay (%v) must not exceed Policy.MaxDelay (%v)", p.BaseDelay, p.MaxDelay)
	}
	if p.Jitter != FullJitter && p.Jitter != NoJitter {
		return fmt.Errorf("backoff: Policy.Jitter must be FullJitter or NoJitter, got %d", p.Jitter)
	}
	return cmp.Or(
		notNegative("MaxAttempts", p.MaxAttempts),
		notNegative("BaseDelay", p.BaseDelay),
		notNegative("MaxDelay", p.MaxDelay),
		notNegative("MaxElapsed", p.MaxElapsed),
		notNegative("AttemptTimeout", p.AttemptTimeout),
	)
}

func notNegative[N int | time.Duration](field string, value N) error {
	if value < 0 {
		return fmt.Errorf("backoff: Policy.%s must not be negative, got %v", field, value)
	}
	return nil
}
