package main

import (
	"context"
	"io"
	"math"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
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

func TestGoodputCountsOnlyRepliesWithinTheDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const end = 10 * time.Second
		loop, start := newOpenLoop(100, end, 50*time.Millisecond), time.Now()
		if err := loop.runFrom(start, func(context.Context) (time.Duration, error) {
			if time.Since(start) < 3*time.Second {
				time.Sleep(60 * time.Millisecond)
			}
			return time.Second, nil
		}); err != nil {
			t.Fatal(err)
		}
		o := outcome{capacity: capacity{handlerTime: 100}, length: end, all: loop.shots, flows: []shots{loop.shots}}
		if o.goodput() != 70 || o.firstServed() != 70 || o.all.onTime(0) != 1 {
			t.Errorf("goodput is %v and %v are served, want 70 with every call on time", o.goodput(), o.firstServed())
		}
		if got, never := o.recovery(0, end, 90), o.recovery(0, end, 101); got != 4 || !math.IsInf(never, 1) {
			t.Errorf("recovery took %v s and %v s", got, never)
		}
	})
}

func TestUnfairnessIsInHandlerTime(t *testing.T) {
	short, long := shot{good: true, spent: time.Second}, shot{good: true, spent: 5 * time.Second}
	refused := shot{spent: time.Hour}
	o := outcome{length: time.Second, flows: []shots{{short, short, short, refused}, {long}}, all: shots{short, short, short, refused, long}}
	if got := o.unfairness(); got != 25 {
		t.Errorf("3 s and 5 s are %v%% from equal, want 25", got)
	}
}

func TestPoolServesItsCapacity(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, start := newPool(4), time.Now()
		var calls sync.WaitGroup
		for range 40 {
			calls.Go(func() { _, _ = p.work(t.Context(), time.Second) })
		}
		calls.Wait()
		if took := time.Since(start); took != 10*time.Second {
			t.Errorf("40 calls of 1s on 4 workers took %v", took)
		}
	})
}

// The load is too light to shed, and the deadline too long to miss.
func TestEveryGuardServesALightLoad(t *testing.T) {
	light := trial{
		backend: usualPool, length: 100 * time.Millisecond, heapAt: []time.Duration{0},
		flows: []flow{
			{caller: "a", priority: "high", load: 0.125, deadline: patience},
			{caller: "b", priority: "low", method: otherMethod, rate: 30, deadline: patience},
			{bare: true, atOnce: 2, deadline: patience},
		},
	}
	for guard := range guards {
		t.Run(guard, func(t *testing.T) {
			t.Parallel()
			if err := (&turn{}).play(side{play: func(turn *turn) error {
				o, err := light.play(turn, guard)
				if good := o.all.good(); err == nil && (len(o.all) != 8 || len(good) != 8 || good[0].spent != usualWork || o.heaps[0] <= 0) {
					t.Errorf("want 8 good calls and a heap, got %+v", o)
				}
				return err
			}}); err != nil {
				t.Fatal(err)
			}
		})
	}
}

func TestServerOnOneCore(t *testing.T) {
	before := allCores()
	if before < 2 {
		t.Skip("the server and its load need a CPU each")
	}
	tr := trial{backend: backend{Burn: true}, length: time.Millisecond, flows: []flow{{atOnce: 1, work: time.Millisecond, deadline: patience}}}
	if err := (&turn{}).play(side{play: func(turn *turn) error {
		o, err := tr.play(turn, unguarded)
		if err == nil && (o.handlerTime <= 0 || o.all.good().spent() <= 0) {
			t.Errorf("no work was measured: %+v", o)
		}
		return err
	}}); err != nil {
		t.Fatal(err)
	}
	if allCores() != before {
		t.Errorf("the turn left %d cores of %d", allCores(), before)
	}
}

func TestChildEndsWhenItsInputCloses(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, os.Args[0])
	cmd.Env = append(os.Environ(), roleVariable+`={"Guard":"unguarded"}`)
	if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), "127.0.0.1") {
		t.Errorf("the child printed %q, and ended with %v", out, err)
	}
}
