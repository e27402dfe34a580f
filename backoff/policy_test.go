package backoff_test

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/grpcguard/grpcguard/backoff"
)

const (
	ms      = time.Millisecond
	longest = time.Duration(math.MaxInt64)
)

func TestDelayDoublesUpToTheMaximum(t *testing.T) {
	for name, tt := range map[string]struct {
		base, max time.Duration
		want      map[int]time.Duration
	}{
		"100 ms to 1 s":          {100 * ms, time.Second, map[int]time.Duration{1: 100 * ms, 2: 200 * ms, 3: 400 * ms, 4: 800 * ms, 5: time.Second, 50: time.Second}},
		"defaults":               {0, 0, map[int]time.Duration{-1: 100 * ms, 1: 100 * ms, 6: 3200 * ms, 7: 5 * time.Second}},
		"no overflow":            {time.Second, longest, map[int]time.Duration{40: longest, 64: longest, 10_000: longest, math.MaxInt: longest}},
		"smallest base":          {1, longest, map[int]time.Duration{1: 1, 63: 1 << 62, 64: longest}},
		"only a long base":       {time.Minute, 0, map[int]time.Duration{1: time.Minute, 2: time.Minute}},
		"only a shorter maximum": {0, ms, map[int]time.Duration{1: ms, 2: ms}},
	} {
		t.Run(name, func(t *testing.T) {
			jittered := backoff.Policy{BaseDelay: tt.base, MaxDelay: tt.max}
			exact := jittered
			exact.Jitter = backoff.NoJitter
			for attempt, want := range tt.want {
				if got := exact.Delay(attempt); got != want {
					t.Errorf("Delay(%d) = %v, want %v", attempt, got, want)
				}
				for range 100 {
					if got := jittered.Delay(attempt); got < 0 || got > want {
						t.Fatalf("jittered Delay(%d) = %v, want 0 to %v", attempt, got, want)
					}
				}
			}
		})
	}
}

func TestFullJitterClampsItsSource(t *testing.T) {
	for _, tt := range []struct {
		base   time.Duration
		random float64
		want   time.Duration
	}{
		{400 * ms, 0, 0},
		{400 * ms, 0.5, 200 * ms},
		{400 * ms, 9.9, 400 * ms},
		{400 * ms, -1, 0},
		{400 * ms, math.NaN(), 400 * ms},
		{longest, 1, longest},
	} {
		p := backoff.Policy{BaseDelay: tt.base, Rand: func() float64 { return tt.random }}
		if got := p.Delay(1); got != tt.want {
			t.Errorf("base %v, random %v: got %v, want %v", tt.base, tt.random, got, tt.want)
		}
	}
}

func TestJitterIsOnByDefault(t *testing.T) {
	seen := map[time.Duration]bool{}
	for range 100 {
		seen[backoff.Policy{}.Delay(1)] = true
	}
	if len(seen) < 50 {
		t.Errorf("100 delays took %d values", len(seen))
	}
}

func TestNewNamesTheBadField(t *testing.T) {
	for want, cfg := range map[string]backoff.Config{
		"Policy.MaxAttempts":    {Policy: backoff.Policy{MaxAttempts: -1}},
		"Policy.BaseDelay must": {Policy: backoff.Policy{BaseDelay: -1}},
		"Policy.MaxDelay must":  {Policy: backoff.Policy{MaxDelay: -1}},
		"Policy.MaxElapsed":     {Policy: backoff.Policy{MaxElapsed: -1}},
		"Policy.AttemptTimeout": {Policy: backoff.Policy{AttemptTimeout: -1}},
		"Policy.Jitter":         {Policy: backoff.Policy{Jitter: 7}},
		"must not exceed":       {Policy: backoff.Policy{BaseDelay: 2, MaxDelay: 1}},
		"Config.Budget":         {Budget: new(backoff.Budget)},
	} {
		if _, err := backoff.New(cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
