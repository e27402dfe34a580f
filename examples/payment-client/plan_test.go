package main

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestOffer(t *testing.T) {
	const s = time.Second
	for name, c := range map[string]struct {
		plan              plan
		stopAfter         time.Duration
		starts, latencies []time.Duration
		says              string
	}{
		"a rate does not wait for answers": {
			plan{orders: 4, concurrency: 4, rate: 1}, time.Hour,
			[]time.Duration{0, s, 2 * s, 3 * s}, []time.Duration{5 * s, 5 * s, 5 * s, 5 * s}, "on schedule",
		},
		"a call that is held back counts its wait": {
			plan{orders: 4, concurrency: 2, rate: 1}, time.Hour,
			[]time.Duration{0, s, 5 * s, 6 * s}, []time.Duration{5 * s, 5 * s, 8 * s, 8 * s}, "only 2 in flight\n2 started late, by up to 3s",
		},
		"with no rate, a call is due when another ends": {
			plan{orders: 3, concurrency: 2}, time.Hour,
			[]time.Duration{0, 0, 5 * s}, []time.Duration{5 * s, 5 * s, 5 * s}, "",
		},
		"a stop starts no more and waits for the rest": {
			plan{orders: 9, concurrency: 9, rate: 1}, 3 * s / 2,
			[]time.Duration{0, s}, []time.Duration{5 * s, 5 * s}, "on schedule",
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), c.stopAfter)
				defer cancel()
				var (
					mu                sync.Mutex
					starts, latencies []time.Duration
					zero              = time.Now()
				)
				kept := c.plan.offer(ctx, func(_ int, due time.Time) {
					start := time.Since(zero)
					time.Sleep(5 * s)
					mu.Lock()
					defer mu.Unlock()
					starts, latencies = append(starts, start), append(latencies, time.Since(due))
				})
				if !slices.Equal(starts, c.starts) || !slices.Equal(latencies, c.latencies) {
					t.Errorf("calls began at %v and took %v, want %v and %v", starts, latencies, c.starts, c.latencies)
				}
				if got := strings.Join(kept.describe(c.plan), "\n"); !strings.Contains(got, c.says) {
					t.Errorf("want %q in:\n%s", c.says, got)
				}
			})
		})
	}
}
