// Package storetest holds what the tests of the durable stores share, beyond dedupetest.
package storetest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/grpcguard/grpcguard/dedupe"
)

// Must ends the test at an error.
func Must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually calls try until it succeeds, and ends the test if it never does.
func Eventually(t *testing.T, try func() error) {
	t.Helper()
	err := try()
	for tries := 0; err != nil && tries < 1500; tries++ {
		time.Sleep(20 * time.Millisecond)
		err = try()
	}
	Must(t, err)
}

// Claim returns a claim with a new owner, which outlasts any test.
func Claim(name string) dedupe.Claim {
	key := Call(name).Key
	claim := dedupe.Claim{Key: key, Lease: dedupe.Lease{ID: key.ID(), Duration: time.Hour, TTL: time.Hour}}
	_, _ = rand.Read(claim.Owner[:]) // It never fails.
	return claim
}

// Call returns a call with the key of Claim(name).
func Call(name string) dedupe.Call[string] {
	return dedupe.Call[string]{Key: dedupe.Key{Name: name}, Codec: dedupe.Raw[string]{}}
}

// Complete claims a key and stores outcome under it.
func Complete(t *testing.T, store dedupe.Store, name, outcome string) {
	t.Helper()
	claim := Claim(name)
	_, err := store.Claim(t.Context(), claim)
	Must(t, errors.Join(err, store.Complete(t.Context(), claim.Lease, []byte(outcome))))
}

// WantOutcome checks what a new claim on a key finds.
func WantOutcome(t *testing.T, store dedupe.Store, name, outcome string) {
	t.Helper()
	if record, err := store.Claim(t.Context(), Claim(name)); err != nil || string(record.Outcome) != outcome {
		t.Errorf("%s holds %+v, %v; want the outcome %q", name, record, err, outcome)
	}
}

// Deduper returns a Deduper that closes with the test.
func Deduper(t *testing.T, store dedupe.Store, cfg dedupe.Config) *dedupe.Deduper {
	cfg.Logger = slog.New(slog.NewTextHandler(t.Output(), nil))
	d, err := dedupe.New(store, cfg)
	Must(t, err)
	t.Cleanup(func() { Must(t, d.Close()) })
	return d
}

// Reply returns work that succeeds.
func Reply(text string) func(context.Context) (string, error) {
	return func(context.Context) (string, error) { return text, nil }
}

// WantOnlyPoisonRefused mixes calls on the key "poison" with calls on new keys. The first
// must be refused for cause without running, even where a rerun is safe, and the rest must succeed.
func WantOnlyPoisonRefused(t *testing.T, store dedupe.Store, cause string) {
	t.Helper()
	d, err := dedupe.New(store, dedupe.Config{StoreTimeout: time.Minute, CloseTimeout: 1, Logger: slog.New(slog.DiscardHandler)})
	Must(t, err)
	defer func() { _ = d.Close() }() // It may be unable to undo the poisoned claims.
	var calls sync.WaitGroup
	for i := range 200 {
		call := Call(rand.Text())
		poisoned := i%50 == 25
		if call.RerunSafe = true; poisoned {
			call.Key.Name = "poison"
		}
		calls.Go(func() {
			got, err := dedupe.Do(t.Context(), d, call, Reply("ran"))
			refused := errors.Is(err, dedupe.ErrStoreUnavailable) && strings.Contains(fmt.Sprint(err), cause)
			if refused != poisoned || (got.Value == "ran") == poisoned {
				t.Errorf("%s: %s got %+v, %v", cause, call.Key.Name, got, err)
			}
		})
	}
	calls.Wait()
}

// ClaimExpired makes n records that expire at once.
func ClaimExpired(t *testing.T, store dedupe.Store, n int) {
	var claims sync.WaitGroup
	for i := range n {
		claim := Claim(fmt.Sprint(i))
		claim.Duration, claim.TTL = time.Millisecond, time.Millisecond
		claims.Go(func() {
			if _, err := store.Claim(t.Context(), claim); err != nil {
				t.Error(err)
			}
		})
	}
	claims.Wait()
}
