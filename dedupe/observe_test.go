package dedupe_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/internal/testkit/observetest"
	"github.com/grpcguard/grpcguard/observe"
)

func TestTheObserverSeesEachTurnOfAKey(t *testing.T) {
	simulate(t, func(w *world) {
		seen := new(observetest.Recorder)
		r := w.replica(dedupe.Config{Observer: seen})
		r.do(keyed("paid"), after(time.Second, "paid", nil))
		r.do(keyed("paid"), reply("again")).want("paid", true)

		r.do(keyed("lost"), after(0, "", context.DeadlineExceeded)).wait()
		r.do(keyed("lost"), reply("again")).wantErr(dedupe.ErrOutcomeUnknown)
		rerun := keyed("lost")
		rerun.RerunSafe = true
		forgotten := r.do(rerun, after(time.Second, "late", nil))
		_ = w.store.Forget(w.Context(), rerun.Key.ID())
		forgotten.wait()

		r.set(stalled)
		r.do(keyed("new"), reply("ran")).wantErr(dedupe.ErrStoreUnavailable)

		for kind, want := range map[observe.Kind][]observe.Event{
			observe.Claimed:     {{}, {}},
			observe.Waited:      {{Duration: time.Second}},
			observe.Replayed:    {{}},
			observe.LeftUnknown: {{}},
			observe.TookOver:    {{}},
			observe.LostKey:     {{}},
			observe.Refused:     {{Detail: "OUTCOME_UNKNOWN"}, {Detail: "STORE_UNAVAILABLE"}},
		} {
			for i := range want {
				want[i].Kind, want[i].Method = kind, "charge"
			}
			if got := seen.Events(kind); !slices.Equal(got, want) {
				w.Errorf("got %+v, want %+v", got, want)
			}
		}
		if failed := seen.Events(observe.StoreFailed); len(failed) != 1 || failed[0].Detail != "claim" || failed[0].Duration < 3*time.Second {
			w.Errorf("failed steps: %+v", failed)
		}
		if answered := seen.Events(observe.StoreAnswered); len(answered) != 8 {
			w.Errorf("answered steps: %+v", answered)
		}
		if backlog, _ := seen.Level(observe.Backlog); backlog != 1 {
			w.Errorf("the backlog is %v, want 1", backlog)
		}
		_ = r.Close()
		if _, watched := seen.Level(observe.Backlog); watched {
			w.Error("the gauge outlives Close")
		}
	})
}
