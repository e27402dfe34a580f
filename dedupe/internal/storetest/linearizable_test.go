package storetest_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/dedupe/internal/storetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// checkThenSet is right for one caller at a time, but looks and writes in two steps.
type checkThenSet struct{ dedupe.Store }

func (s checkThenSet) Claim(ctx context.Context, claim dedupe.Claim) (dedupe.Record, error) {
	if record, _ := s.Get(ctx, claim.ID); record.State == dedupe.StateAbsent {
		time.Sleep(time.Millisecond)
		_ = s.Forget(ctx, claim.ID)
	}
	return s.Store.Claim(ctx, claim)
}

// unfenced lets anyone complete a record.
type unfenced struct{ dedupe.Store }

func (s unfenced) Complete(ctx context.Context, lease dedupe.Lease, outcome []byte) error {
	record, _ := s.Get(ctx, lease.ID)
	lease.Owner = record.Owner
	return s.Store.Complete(ctx, lease, outcome)
}

// cached answers Get as it first did, like a replica that lags.
type cached struct {
	dedupe.Store
	records sync.Map
}

func (s *cached) Get(ctx context.Context, id dedupe.ID) (dedupe.Record, error) {
	record, err := s.Store.Get(ctx, id)
	first, _ := s.records.LoadOrStore(id, record)
	return first.(dedupe.Record), err
}

func TestABrokenStoreIsCaught(t *testing.T) {
	for name, damage := range map[string]func(dedupe.Store) dedupe.Store{
		"a claim in two steps":  func(s dedupe.Store) dedupe.Store { return checkThenSet{s} },
		"completion by anybody": func(s dedupe.Store) dedupe.Store { return unfenced{s} },
		"stale reads":           func(s dedupe.Store) dedupe.Store { return &cached{Store: s} },
	} {
		synctest.Test(t, func(t *testing.T) {
			store, err := dedupe.NewMemoryStore(dedupe.MemoryConfig{})
			storetest.Must(t, err)
			defer func() { storetest.Must(t, store.Close()) }()
			if err := storetest.CheckLinearizable(t.Context(), damage(store)); !errors.Is(err, storetest.ErrNotLinearizable) {
				t.Errorf("%s: got %v", name, err)
			}
		})
	}
}
