package main

import (
	"context"
	"io"
	"math"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"
)

func TestSceneIsPlayedOnceAndKeptOutOfTheTSV(t *testing.T) {
	cfg := testConfig(t, 3)
	var out strings.Builder
	err := run(cfg, []row{{
		name: "storm", scene: &scene{about: "rain", columns: []column{atLeast(perSecond, 5), atMost(perSecond, 5)}},
		ours: reporting(4), peers: []side{{"bare", reporting(9)}},
	}}, &out, io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	if got := strings.Join(strings.Fields(out.String()), " "); !strings.Contains(got, "4.00 9.00 >= 5: SHORT calls/s 4.00 9.00 <= 5: met") {
		t.Errorf("printed %s", got)
	}
	if tsv, err := os.ReadFile(cfg.out); err != nil || strings.Contains(string(tsv), "storm") {
		t.Errorf("the TSV is %q, %v", tsv, err)
	}
}

// The second half of each run counts. With -v it prints both sides' figures.
func TestSimulatedLoadBesideFailsafe(t *testing.T) {
	for _, c := range []struct {
		workers, rate int
		service       time.Duration
	}{{2, 1000, poolService}, {8, 4000, poolService}, {200, 2000, time.Second}, {1000, 400, time.Second / 4}} {
		for side, g := range map[string]guard{"grpcguard": adaptiveGuard, "failsafe-go": failsafeGuard} {
			synctest.Test(t, func(t *testing.T) {
				intercept, err := g(&turn{})
				if err != nil {
					t.Fatal(err)
				}
				p := &pool{workers: semaphore.NewWeighted(int64(c.workers))}
				handler := func(ctx context.Context, req any) (any, error) { return req, p.occupy(ctx, 1, c.service) }
				length := max(time.Minute, 200*c.service)
				loop := newOpenLoop(c.rate, length, 50*c.service)
				if err := loop.run(func(ctx context.Context) error {
					_, err := intercept(ctx, nil, &grpc.UnaryServerInfo{}, handler)
					return err
				}); err != nil {
					t.Fatal(err)
				}
				possible := min(c.rate, c.workers*int(time.Second/c.service))
				good := utilization(loop.shots, length/2, length, possible)
				tail := loop.shots.goodIn(length/2, length).quantile(0.99) / c.service.Seconds()
				t.Logf("%d calls/s on %d workers of %v, %s: goodput %.0f%%, p99 %.1f", c.rate, c.workers, c.service, side, 100*good, tail)
				if side == "grpcguard" && (good < 0.9 || tail > 3) {
					t.Error("want a goodput of 90% and a p99 within 3 times the unloaded")
				}
			})
		}
	}
}

func TestGoodputCountsOnlyRepliesWithinTheDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		loop, start := newOpenLoop(100, 10*time.Second, 50*time.Millisecond), time.Now()
		if err := loop.run(func(context.Context) error {
			if time.Since(start) < 3*time.Second {
				time.Sleep(60 * time.Millisecond)
			}
			return nil
		}); err != nil {
			t.Fatal(err)
		}
		const end = 10 * time.Second
		if got := utilization(loop.shots, 0, end, 100); got != 0.7 || loop.shots.onTime(0) != 1 {
			t.Errorf("goodput is %v, want 0.7 with every call on time", got)
		}
		if got, never := recovery(loop.shots, 0, end, 100), recovery(loop.shots, 0, end, 200); got != 4 || !math.IsInf(never, 1) {
			t.Errorf("recovery took %v s and %v s", got, never)
		}
	})
}
