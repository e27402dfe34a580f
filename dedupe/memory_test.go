package dedupe_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/dedupe/dedupetest"
)

func TestMemoryStore(t *testing.T) {
	dedupetest.Run(t, func(t *testing.T) dedupe.Store { return newMemoryStore(t, dedupe.MemoryConfig{}) })
}

func TestExpiryLeavesNothingBehind(t *testing.T) {
	simulate(t, func(w *world) {
		r := w.replica(dedupe.Config{TTL: time.Second})
		for i := range 100_000 {
			_, _ = dedupe.Do(w.Context(), r.Deduper, keyed(fmt.Sprint(i)), func(context.Context) (string, error) {
				return "paid", []error{nil, errors.New("declined")}[i%2]
			})
		}
		if records, _ := w.store.Usage(); records != 50_000 {
			w.Errorf("the store holds %d records, want 50,000", records)
		}
		time.Sleep(3 * time.Second)
		if records, bytes := w.store.Usage(); records != 0 || bytes != 0 {
			w.Errorf("%d records and %d bytes are left", records, bytes)
		}
		if err := r.Close(); err != nil { // It counts the flights that are left.
			w.Error(err)
		}
	})
}

func TestAFullStoreRefusesOnlyNewKeys(t *testing.T) {
	simulate(t, func(w *world) {
		w.store = newMemoryStore(w.T, dedupe.MemoryConfig{MaxBytes: 400_000})
		r, large := w.replica(dedupe.Config{TTL: time.Minute}), strings.Repeat("x", 1000)
		as := func(caller string, i int) call {
			c := keyed(fmt.Sprint(i))
			c.Key.Caller = caller
			return c
		}
		fill := func(caller string) (stored int) {
			for r.do(as(caller, stored), reply(large)).wait().err == nil {
				stored++
			}
			r.do(as(caller, stored), reply(large)).wantErr(dedupe.ErrStoreFull)
			return stored
		}
		claimed := r.do(as("slow", 0), after(time.Second, large, nil))

		if stored := fill("greedy"); stored < 60 || stored > 100 {
			w.Errorf("one caller stored %d kB under a cap of 100 kB", stored)
		}
		others := 0
		for i := range 8 {
			others += fill(fmt.Sprint("caller ", i))
		}
		if _, bytes := w.store.Usage(); others < 180 || bytes > 402_000 {
			w.Errorf("the other callers stored %d records, and the store holds %d bytes", others, bytes)
		}

		claimed.want(large, false)
		r.do(as("slow", 0), reply("again")).want(large, true)
		r.do(as("greedy", 0), reply("again")).want(large, true)
		time.Sleep(2 * time.Minute)
		r.do(as("greedy", 1000), reply("room")).want("room", false)
	})
}

// claimFor returns a claim whose record expires after ttl.
func claimFor(caller, name string, ttl time.Duration) dedupe.Claim {
	key := dedupe.Key{Caller: caller, Name: name}
	return dedupe.Claim{Key: key, Lease: dedupe.Lease{ID: key.ID(), TTL: ttl}}
}

func TestEveryCallerHasACapOfItsOwn(t *testing.T) {
	simulate(t, func(w *world) {
		store := newMemoryStore(w.T, dedupe.MemoryConfig{MaxBytesPerCaller: 500}) // Room for one unfinished record.
		for i := range 70_000 {
			_, first := store.Claim(w.Context(), claimFor(fmt.Sprint(i), "first", time.Second))
			_, second := store.Claim(w.Context(), claimFor(fmt.Sprint(i), "second", time.Second))
			if first != nil || !errors.Is(second, dedupe.ErrStoreFull) {
				w.Fatalf("caller %d got %v and then %v", i, first, second)
			}
		}
		time.Sleep(2 * time.Second)
		if records, bytes := store.Usage(); records != 0 || bytes != 0 {
			w.Errorf("%d records and %d bytes are left", records, bytes)
		}
	})
}

func TestExpiryFollowsEachUnfinishedRecordsLastRenewal(t *testing.T) {
	simulate(t, func(w *world) {
		for i := range 3000 {
			claim := claimFor("acme", fmt.Sprint(i), time.Duration(1+i%7)*time.Minute)
			_, err := w.store.Claim(w.Context(), claim)
			claim.TTL = time.Duration(1+i%3) * time.Minute
			if err := errors.Join(err, w.store.Renew(w.Context(), claim.Lease)); err != nil {
				w.Fatal(err)
			}
		}
		time.Sleep(2 * time.Second)
		for _, want := range []int{3000, 2000, 1000, 0} {
			if records, _ := w.store.Usage(); records != want {
				w.Errorf("the store holds %d records, want %d", records, want)
			}
			time.Sleep(time.Minute)
		}
	})
}
