package idempotency_test

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/interceptors/idempotency"
	"github.com/grpcguard/grpcguard/interceptors/internal/faultstore"
	"github.com/grpcguard/grpcguard/internal/refusal"
)

func TestNothingRunsWhileTheStoreIsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		r := start(t, &rig{cfg: idempotency.Config{Dedupe: dedupe.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))}}})
		r.store.Down.Store(true)
		r.call(order).wantRefusal(refusal.StoreUnavailable)
		r.wantRuns(0)
		if synctest.Wait(); !strings.Contains(log.String(), faultstore.ErrDown.Error()) {
			t.Errorf("the log lacks the store's error: %s", &log)
		}
		r.store.Down.Store(false)
		r.call(order).wantFresh(1)
	})
}

func TestClaimWhoseReplyWasLostIsReleased(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := start(t, &rig{})
		a.store.LoseClaimReplies.Store(true)
		a.call(order).wantRefusal(refusal.StoreUnavailable)
		time.Sleep(time.Minute)
		start(t, &rig{store: a.store.Replica()}).call(order).wantFresh(1)
		a.wantRuns(0)
	})
}

// startCutOff returns a rig that lost its store while it ran order, and a healthy replica.
func startCutOff(t *testing.T) (cutOff, healthy *rig) {
	store := faultstore.New(t, dedupe.MemoryConfig{})
	cutOff = start(t, &rig{store: store, work: func(context.Context, int64) error {
		store.Down.Store(true)
		return nil
	}})
	cutOff.call(order).wantFresh(1)
	return cutOff, start(t, &rig{store: store.Replica()})
}

func TestOutcomeIsStoredWhenTheStoreReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cutOff, healthy := startCutOff(t)
		healthy.call(order).wantRefusal(refusal.KeyInProgress)
		healthy.call(order).wantRefusal(refusal.OutcomeUnknown) // The lease has ended.
		cutOff.store.Down.Store(false)
		time.Sleep(10 * time.Second)
		healthy.call(order).wantReplay(1)
		healthy.wantRuns(0)
	})
}

func TestCloseStoresPendingOutcomesAndRefusesNewCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cutOff, healthy := startCutOff(t)
		time.AfterFunc(time.Second, func() { cutOff.store.Down.Store(false) })
		if err := cutOff.guard.Close(); err != nil {
			t.Error(err)
		}
		healthy.wantState(dedupe.StateDone)
		cutOff.call(request{header: key("order-2")}).wantRefusal(refusal.StoreUnavailable)
	})
}

func TestFullStoreRefusesNewKeysAndKeepsOldOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, &rig{store: faultstore.New(t, dedupe.MemoryConfig{MaxBytesPerCaller: 4096})})
		large := order.with(&message{Data: make([]byte, 5000)})
		r.call(large).wantFresh(1)
		r.call(request{header: key("order-2")}).wantRefusal(refusal.StoreFull)
		r.call(large).wantReplay(1)
		r.wantRuns(1)
	})
}
