package redislimit_test

import (
	"log/slog"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/grpcguard/grpcguard/internal/testkit/testserver"
	"github.com/grpcguard/grpcguard/limiter"
	"github.com/grpcguard/grpcguard/limiter/redislimit"
)

// wantOutage checks that takes come from memory between fail and mend, and from Redis afterwards.
func wantOutage(t *testing.T, s server, fail, mend func()) {
	var log strings.Builder // The handler locks it, and it is read after Close.
	store := newStore(t, s, redislimit.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))})
	r := open(t, store, daily, 5)
	shared := func(i int) bool {
		_, receipt := r.take(limiter.Call{Caller: strconv.Itoa(i), Method: time.Now().String()}, 1)
		return receipt.Shared
	}
	eventually(t, "Redis answers", func() bool { return count(50, shared) == 50 })

	fail()
	if count(50, shared) == 50 {
		t.Error("the failure went unnoticed")
	}
	// Simulated time would pass if a take waited out the timeout.
	synctest.Test(t, func(t *testing.T) {
		local, start := open(t, store, daily, 5), time.Now()
		_, receipt := local.take(alice, 2)
		local.Refund(t.Context(), alice, 2, receipt)
		if n := local.drain(alice); n != 5 || time.Since(start) != 0 {
			t.Errorf("memory admitted %d in %v, want 5 at once", n, time.Since(start))
		}
	})
	time.Sleep(600 * time.Millisecond)
	if n := count(50, shared); n != 0 {
		t.Errorf("%d takes went back to Redis before it was mended", n)
	}

	mend()
	eventually(t, "Redis answers again", func() bool { return count(50, shared) == 50 })
	_ = store.Close()
	for _, want := range []string{"level=WARN", "on its own", "error=", "Redis is back"} {
		if !strings.Contains(log.String(), want) {
			t.Errorf("the log lacks %q:\n%s", want, &log)
		}
	}
}

func TestOutageFallsBackToMemoryAndEndsByItself(t *testing.T) {
	redis := testserver.For(t, testserver.StartRedis)
	limitMemory := func(bytes string) func() {
		return func() { must(redis.Command(t.Context(), "CONFIG", "SET", "maxmemory", bytes)) }
	}
	t.Run("stalled", func(t *testing.T) { wantOutage(t, redis, redis.Pause, redis.Resume) })
	t.Run("full", func(t *testing.T) { wantOutage(t, redis, limitMemory("1"), limitMemory("0")) })
	t.Run("crashed", func(t *testing.T) {
		wantOutage(t, redis, redis.Crash, func() {
			if err := redis.Start(); err != nil {
				t.Fatal(err)
			}
		})
	})
	t.Run("one node stalled", func(t *testing.T) {
		cluster := testserver.For(t, testserver.StartCluster)
		wantOutage(t, cluster, cluster.Nodes[1].Pause, cluster.Nodes[1].Resume)
	})
}
