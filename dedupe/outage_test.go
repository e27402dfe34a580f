package dedupe_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/grpcguard/grpcguard/dedupe"
)

func TestNothingRunsWhileTheStoreIsDown(t *testing.T) {
	for _, f := range []fault{down, stalled} {
		simulate(t, func(w *world) {
			r := w.replica(dedupe.Config{})
			r.set(f)
			r.do(keyed("k"), reply("ran")).wantErr(dedupe.ErrStoreUnavailable)
			w.wantRuns(0)
			r.set(nil)
			r.do(keyed("k"), reply("ran")).want("ran", false)
		})
	}
}

// loseClaimReply applies one claim after a delay, and fails it and every step after it.
func (r replica) loseClaimReply(delay time.Duration) {
	r.set(func(_ context.Context, _ string, apply func() error) error {
		r.set(down)
		time.AfterFunc(delay, func() { _ = apply() })
		time.Sleep(time.Millisecond)
		return errDown
	})
}

func TestAClaimWhoseReplyWasLostIsUndone(t *testing.T) {
	for name, delay := range map[string]time.Duration{"it arrived": 0, "it arrives after its release": 2 * time.Second} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				r := w.replica(dedupe.Config{})
				r.loseClaimReply(delay)
				r.do(keyed("k"), reply("ran")).wantErr(dedupe.ErrStoreUnavailable)
				r.set(nil)
				time.Sleep(time.Minute)
				w.replica(dedupe.Config{}).do(keyed("k"), reply("ran")).want("ran", false)
			})
		})
	}
}

func TestEachOfSeveralLateClaimsIsUndone(t *testing.T) {
	simulate(t, func(w *world) {
		r := w.replica(dedupe.Config{})
		r.set(func(_ context.Context, step string, apply func() error) error {
			if step != "claim" {
				return apply()
			}
			time.AfterFunc(2*time.Second, func() { _ = apply() })
			return errDown
		})
		for range 3 {
			r.do(keyed("k"), reply("ran")).wantErr(dedupe.ErrStoreUnavailable)
			time.Sleep(time.Second / 2)
		}
		time.Sleep(time.Minute)
		w.wantState("k", dedupe.StateAbsent)
	})
}

func TestNoWorkBeginsOnAStoreThatIsSlowerThanTheLease(t *testing.T) {
	simulate(t, func(w *world) {
		r := w.replica(dedupe.Config{Lease: time.Second})
		r.set(func(_ context.Context, _ string, apply func() error) error {
			defer time.Sleep(2 * time.Second)
			return apply()
		})
		r.do(keyed("k"), reply("ran")).wantErr(dedupe.ErrStoreUnavailable)
		w.wantRuns(0)
	})
}

func TestATakeoverWhoseReplyWasLostGoesBackToUnknown(t *testing.T) {
	simulate(t, func(w *world) {
		w.leaveUnknown("k")
		r, c := w.replica(dedupe.Config{}), keyed("k")
		c.RerunSafe = true
		r.set(func(_ context.Context, _ string, apply func() error) error {
			r.loseClaimReply(0) // This claim finds the key unknown, and the next takes it over.
			return apply()
		})
		r.do(c, reply("ran")).wantErr(dedupe.ErrStoreUnavailable)
		w.wantState("k", dedupe.StateRunning)
		r.set(nil)
		time.Sleep(time.Second)
		w.wantState("k", dedupe.StateUnknown)
	})
}

func TestASlowClaimIsRenewedBeforeTheWorkBegins(t *testing.T) {
	simulate(t, func(w *world) {
		r, c := w.replica(dedupe.Config{Lease: time.Second}), keyed("k")
		c.RerunSafe = true
		r.set(func(_ context.Context, _ string, apply func() error) error {
			r.set(nil)
			defer time.Sleep(2 * time.Second)
			return apply()
		})
		r.do(c, func(ctx context.Context) (string, error) {
			w.wantState("k", dedupe.StateRunning)
			return "ran", dedupe.CheckLease(ctx)
		}).want("ran", false)
	})
}

func TestASlowRenewalDoesNotReviveAnEndedLease(t *testing.T) {
	simulate(t, func(w *world) {
		r := w.replica(dedupe.Config{Lease: 8 * time.Second})
		first := r.do(keyed("k"), after(2500*time.Millisecond, "", context.DeadlineExceeded))
		r.set(func(_ context.Context, _ string, apply func() error) error {
			r.set(nil) // The first renewal is sent at 2 s.
			time.Sleep(time.Second)
			return apply()
		})
		first.wantErr(context.DeadlineExceeded)
		time.Sleep(time.Second)
		w.wantState("k", dedupe.StateUnknown)
	})
}

func TestAnOutcomeIsStoredOnceTheStoreIsBack(t *testing.T) {
	onBoth(t, dedupe.Config{}, func(_ *world, owner, other replica) {
		declined := errors.New("declined")
		paid, refused := owner.do(keyed("paid"), after(time.Second, "paid", nil)), owner.do(keyed("declined"), after(time.Second, "", declined))
		owner.set(down)
		paid.want("paid", false)
		refused.wantErr(declined)

		time.Sleep(time.Minute + time.Millisecond) // Longer than the lease.
		owner.set(nil)
		if other != owner { // The owner itself knows at once.
			time.Sleep(time.Second)
		}
		other.do(keyed("paid"), reply("again")).want("paid", true)
		other.do(keyed("declined"), reply("ran")).want("ran", false)
	})
}

func TestAFloodOfRefusedClaimsLeavesRoomForOutcomes(t *testing.T) {
	simulate(t, func(w *world) {
		r := w.replica(dedupe.Config{})
		paid := r.do(keyed("paid"), after(time.Millisecond, "paid", nil))
		r.set(down)
		for i := range 25_000 {
			_, _ = dedupe.Do(w.Context(), r.Deduper, keyed(fmt.Sprint(i)), reply("ran"))
		}
		paid.want("paid", false)
		r.set(nil)
		if err := r.Close(); err != nil {
			w.Error(err)
		}
		w.wantState("paid", dedupe.StateDone)
	})
}

func TestCloseWaitsForWorkAndOutcomes(t *testing.T) {
	simulate(t, func(w *world) {
		r := w.replica(dedupe.Config{})
		first, waiter := r.do(keyed("k"), after(time.Second, "paid", nil)), r.do(keyed("k"), reply("again"))
		r.set(down)
		time.AfterFunc(5*time.Second, func() { r.set(nil) })
		if err := r.Close(); err != nil {
			w.Error(err)
		}
		w.wantState("k", dedupe.StateDone)
		first.want("paid", false)
		waiter.wantErr(dedupe.ErrInProgress)
		r.do(keyed("new"), reply("ran")).wantErr(dedupe.ErrStoreUnavailable)
	})
}

func TestCloseGivesUpAndSaysWhatIsLeft(t *testing.T) {
	simulate(t, func(w *world) {
		r := w.replica(dedupe.Config{})
		hung := r.do(keyed("hung"), untilCancelled)
		r.do(keyed("paid"), after(time.Second, "paid", nil))
		r.set(down)
		if err := r.Close(); err == nil || !strings.Contains(err.Error(), "1 calls running and 1 outcomes not stored") {
			w.Errorf("Close returned %v", err)
		}
		if hung.wait().err == nil {
			w.Error("the hung work was not cancelled")
		}
	})
}

// futureStore holds records that a later version wrote.
type futureStore struct{ dedupe.NoRetention }

func (futureStore) Claim(context.Context, dedupe.Claim) (dedupe.Record, error) {
	return dedupe.Record{State: dedupe.StateUnknown, Format: dedupe.Format + 1}, nil
}

func TestARecordInANewerFormatRunsNothing(t *testing.T) {
	simulate(t, func(w *world) {
		r, c := w.replica(dedupe.Config{}), keyed("k")
		r.Store, c.RerunSafe = futureStore{}, true
		got := r.do(c, reply("ran"))
		if got.wantErr(dedupe.ErrStoreUnavailable); !strings.Contains(got.err.Error(), "format 2") {
			w.Errorf("the error does not name the format: %v", got.err)
		}
		w.wantRuns(0)
	})
}
