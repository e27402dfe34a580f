//go:build flood

// The race detector would make this test take minutes, so it runs apart: go test -tags flood.
package flood_test

import (
	"context"
	"errors"
	"log/slog"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"go.uber.org/goleak"

	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/limiter"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	waves, workers, callsEach = 10, 2, 500_000

	maxKeys, bytesPerKey = 1 << 18, 85 // As limiter.KeyedConfig states.
	maxBytes             = 64 << 20
	fixedBytes           = 4 << 20 // The limiter's overflow buckets, and the store's partly filled segments.
	burst                = 100
)

type server struct {
	rules   *limiter.Rules
	deduper *dedupe.Deduper
	runs    atomic.Int64
}

func (s *server) admits(t *testing.T, caller string) bool {
	verdict, err := s.rules.Take(t.Context(), limiter.Call{Caller: caller}, 1)
	if err != nil {
		t.Error(err)
	}
	return verdict.OK
}

func (s *server) charge(ctx context.Context, caller, key string) (dedupe.Result[string], error) {
	call := dedupe.Call[string]{Key: dedupe.Key{Caller: caller, Method: "charge", Name: key}, Codec: dedupe.Raw[string]{}}
	return dedupe.Do(ctx, s.deduper, call, func(context.Context) (string, error) {
		s.runs.Add(1)
		return "paid " + key, nil
	})
}

// flood sends a million calls, each from a new caller with a new key. One that the
// rules refuse goes to the deduper all the same, so that both see the whole flood.
func (s *server) flood(t *testing.T, wave int) {
	var flooding sync.WaitGroup
	for worker := range workers {
		flooding.Go(func() {
			for i := range callsEach {
				name := strconv.Itoa((wave*workers+worker)*callsEach + i)
				s.admits(t, name)
				if _, err := s.charge(t.Context(), name, name); err != nil && !errors.Is(err, dedupe.ErrStoreFull) {
					t.Error(err)
					return
				}
			}
		})
	}
	flooding.Wait()
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestTenMillionNewcomersStayWithinTheCaps(t *testing.T) {
	before := liveHeap()
	// No token comes back during the test, so no bucket can be forgotten.
	rule := limiter.Rule{Name: "caller", Scope: limiter.PerCaller, Limit: limiter.Limit{Rate: 1.0 / 86400, Burst: burst}}
	rules, rulesErr := limiter.NewRules([]limiter.Rule{rule}, limiter.RulesConfig{MaxKeys: maxKeys})
	store, storeErr := dedupe.NewMemoryStore(dedupe.MemoryConfig{MaxBytes: maxBytes})
	deduper, err := dedupe.New(store, dedupe.Config{Logger: slog.New(slog.DiscardHandler)})
	if err := errors.Join(rulesErr, storeErr, err); err != nil {
		t.Fatal(err)
	}
	defer func() {
		if err := errors.Join(deduper.Close(), store.Close()); err != nil {
			t.Error(err)
		}
	}()
	s := &server{rules: rules, deduper: deduper}

	// Known caller n keeps n tokens.
	known := func(n int) string { return "known " + strconv.Itoa(n) }
	for n := range burst {
		for range burst - n {
			s.admits(t, known(n))
		}
		if _, err := s.charge(t.Context(), known(n), "order"); err != nil {
			t.Fatal(err)
		}
	}

	for wave := range waves {
		s.flood(t, wave)
		const caps = maxBytes + maxKeys*bytesPerKey
		records, _ := store.Usage()
		grown := liveHeap() - before
		t.Logf("after %d million: %d records, and %.1f MiB of heap under caps of %.1f", wave+1, records, float64(grown)/(1<<20), float64(caps)/(1<<20))
		if grown > caps+fixedBytes || grown < caps/2 {
			t.Errorf("the heap grew by %d bytes, want it near %d", grown, caps)
		}
		if runs := s.runs.Load(); runs != int64(records) {
			t.Errorf("%d calls ran, and %d have a record", runs, records)
		}
		for n := range burst {
			if got, err := s.charge(t.Context(), known(n), "order"); err != nil || !got.Replayed || got.Value != "paid order" {
				t.Fatalf("%s got %+v, %v; want a replay", known(n), got, err)
			}
		}
	}

	for n := range burst {
		left := 0
		for s.admits(t, known(n)) {
			left++
		}
		if left != n {
			t.Errorf("%s has %d tokens, want %d", known(n), left, n)
		}
		if got, err := s.charge(t.Context(), known(n), "a later order"); err != nil || got.Replayed {
			t.Errorf("a new key of %s got %+v, %v", known(n), got, err)
		}
	}
}
