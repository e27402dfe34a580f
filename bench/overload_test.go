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
)

func TestSceneIsPlayedOnceAndKeptOutOfTheTSV(t *testing.T) {
	cfg := testConfig(t, 3)
	var out strings.Builder
	err := run(cfg, []row{{
		name: "storm", scene: &scene{"rain", []column{atLeast(perSecond, 5), atMost(perSecond, 5)}},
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
