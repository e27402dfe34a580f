package dedupe_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/grpcguard/grpcguard/dedupe"
)

func TestAnUnknownOutcomeIsNeverRunOnAGuess(t *testing.T) {
	errDeclined, errLookup := errors.New("declined"), errors.New("the ledger is down")
	declines, notDone := after(0, "", errDeclined), after(time.Second, "", dedupe.ErrNotDone)
	panics := func(context.Context) (string, error) { panic("bug") }

	for name, test := range map[string]struct {
		recover   work
		rerunSafe bool
		work      work
		value     string
		err       error
		runs      int64
		state     dedupe.State
	}{
		"no way to go on":             {err: dedupe.ErrOutcomeUnknown, state: dedupe.StateUnknown},
		"Recover finds it done":       {recover: after(time.Second, "found", nil), value: "found", state: dedupe.StateDone},
		"Recover finds it refused":    {recover: after(0, "", dedupe.Final(errDeclined)), err: errDeclined, state: dedupe.StateDone},
		"Recover finds it not done":   {recover: notDone, work: reply("ran"), value: "ran", runs: 1, state: dedupe.StateDone},
		"not done, and then declined": {recover: notDone, work: declines, err: errDeclined, runs: 1, state: dedupe.StateAbsent},
		"not done, and then a panic":  {recover: notDone, work: panics, runs: 1, state: dedupe.StateUnknown},
		"not done, but too slowly":    {recover: after(2*time.Minute, "", dedupe.ErrNotDone), err: dedupe.ErrInProgress, state: dedupe.StateUnknown},
		"Recover cannot tell":         {recover: after(0, "", errLookup), err: dedupe.ErrOutcomeUnknown, state: dedupe.StateUnknown},
		"not done, as far as it saw":  {recover: after(0, "", errors.Join(dedupe.ErrNotDone, context.DeadlineExceeded)), err: dedupe.ErrOutcomeUnknown, state: dedupe.StateUnknown},
		"Recover panics":              {recover: panics, state: dedupe.StateUnknown},
		"a safe rerun":                {rerunSafe: true, work: reply("ran"), value: "ran", runs: 1, state: dedupe.StateDone},
		"a safe rerun that fails":     {rerunSafe: true, work: declines, err: errDeclined, runs: 1, state: dedupe.StateUnknown},
		"a rerun that is declined":    {rerunSafe: true, work: declines, err: dedupe.ErrOutcomeUnknown, runs: 1, state: dedupe.StateUnknown},
		"a rerun that does nothing":   {rerunSafe: true, work: after(0, "", dedupe.NotDone(errDeclined)), err: dedupe.ErrOutcomeUnknown, runs: 1, state: dedupe.StateUnknown},
		"a rerun that ends in Final":  {rerunSafe: true, work: after(0, "", dedupe.Final(errDeclined)), err: errDeclined, runs: 1, state: dedupe.StateDone},
		"a safe rerun, after Recover": {recover: after(0, "", errLookup), rerunSafe: true, work: reply("ran"), value: "ran", runs: 1, state: dedupe.StateDone},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				w.leaveUnknown("k")
				c := keyed("k")
				c.Recover, c.RerunSafe = test.recover, test.rerunSafe
				got := w.replica(dedupe.Config{}).do(c, test.work).wait()
				if got.Value != test.value || !errors.Is(got.err, test.err) {
					w.Errorf("got %q, %v; want %q, %v", got.Value, got.err, test.value, test.err)
				}
				w.wantRuns(test.runs)
				w.wantState("k", test.state)
			})
		})
	}
}

func TestAnOwnerThatCannotRenewStopsBeforeATakeover(t *testing.T) {
	for name, f := range map[string]fault{"down": down, "stalled": stalled} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				owner, c := w.replica(dedupe.Config{}), keyed("k")
				c.RerunSafe = true
				time.Sleep(time.Second) // Out of step with the renewals.
				first := owner.do(c, func(ctx context.Context) (string, error) {
					if err := dedupe.CheckLease(ctx); err != nil {
						w.Errorf("a new lease: %v", err)
					}
					<-ctx.Done()
					w.wantState("k", dedupe.StateRunning)
					return "", dedupe.CheckLease(ctx)
				})
				owner.set(f)
				first.wantErr(dedupe.ErrNotOwner)
				w.replica(dedupe.Config{}).do(c, reply("second")).want("second", false)
			})
		})
	}
}

func TestCheckLeaseReadsTheClockItself(t *testing.T) {
	for _, allowsTakeover := range []bool{true, false} {
		simulate(t, func(w *world) {
			owner, c := w.replica(dedupe.Config{Lease: 8 * time.Second}), keyed("k")
			c.RerunSafe = allowsTakeover
			time.Sleep(time.Second / 2)
			first := owner.do(c, func(ctx context.Context) (string, error) {
				time.Sleep(6 * time.Second) // Half a tick before the renewals would notice.
				return "", dedupe.CheckLease(ctx)
			})
			owner.set(down)
			first.wantErr(dedupe.ErrNotOwner)
		})
	}
}

func TestALateOwnerCompletesOnlyWhatNobodyTookOver(t *testing.T) {
	for takenOver, want := range map[bool]string{false: "late", true: "second"} {
		simulate(t, func(w *world) {
			owner, other, c := w.replica(dedupe.Config{}), w.replica(dedupe.Config{}), keyed("k")
			first := owner.do(c, func(ctx context.Context) (string, error) {
				time.Sleep(20*time.Second + time.Millisecond)
				return "late", ctx.Err() // Where no takeover is allowed, the work is left to finish.
			})
			owner.set(down)
			time.Sleep(20 * time.Second)
			other.do(c, reply("second")).wantErr(dedupe.ErrOutcomeUnknown)
			if c.RerunSafe = takenOver; takenOver {
				other.do(c, reply("second")).want("second", false)
			}
			owner.set(nil)
			first.want("late", false)
			owner.do(c, reply("third")).want(want, true)
		})
	}
}

func TestForgottenWorkCannotTouchTheNextRun(t *testing.T) {
	for _, ending := range []error{nil, errors.New("declined"), context.DeadlineExceeded} {
		simulate(t, func(w *world) {
			owner, other := w.replica(dedupe.Config{}), w.replica(dedupe.Config{})
			a := owner.do(keyed("k"), after(21*time.Second, "A", ending))
			owner.set(down)
			time.Sleep(20 * time.Second)
			if err := other.Forget(w.Context(), keyed("k").Key); err != nil {
				w.Fatal(err)
			}
			b := other.do(keyed("k"), after(2*time.Second, "B", nil))
			owner.set(nil)
			a.wantErr(ending)
			owner.do(keyed("k"), reply("C")).want("B", true)
			b.want("B", false)
			w.wantRuns(2)
		})
	}
}

func TestAnUnknownKeyOutlastsItsTTL(t *testing.T) {
	const day = 24 * time.Hour
	for ttl, want := range map[time.Duration]time.Duration{day: 30 * day, 40 * day: 40 * day} {
		simulate(t, func(w *world) {
			// Without the store's sweep, which would wake for each second of these days.
			_ = w.store.Close()
			r, dying := w.replica(dedupe.Config{TTL: ttl, Lease: day}), w.replica(dedupe.Config{TTL: ttl})
			r.do(keyed("timed out"), after(0, "", context.DeadlineExceeded)).wait()
			dying.do(keyed("died"), func(context.Context) (string, error) { dying.set(down); return "", nil }).wait()
			_ = dying.Close()

			time.Sleep(want - time.Minute)
			for _, name := range []string{"timed out", "died"} {
				r.do(keyed(name), reply("again")).wantErr(dedupe.ErrOutcomeUnknown)
			}
			time.Sleep(2 * time.Minute)
			w.wantState("timed out", dedupe.StateAbsent)
			w.wantState("died", dedupe.StateAbsent)
		})
	}
}

func TestASafeRerunEndsOneTTLAfterTheFirstRun(t *testing.T) {
	simulate(t, func(w *world) {
		r, c := w.replica(dedupe.Config{TTL: time.Hour}), keyed("k")
		c.RerunSafe = true
		first := time.Now()
		for range 2 { // A rerun that fails does not start the hour again.
			r.do(c, after(0, "", context.DeadlineExceeded)).wantErr(context.DeadlineExceeded)
			time.Sleep(time.Hour/2 - time.Second)
		}
		if got := r.do(c, r.nested(keyed("step"), untilCancelled)).wait(); time.Since(first) != time.Hour || !strings.Contains(got.err.Error(), "one TTL") {
			w.Errorf("the last rerun ended after %v with %v", time.Since(first), got.err)
		}
		r.do(c, reply("late")).wantErr(dedupe.ErrOutcomeUnknown)
		c.Recover = after(0, "", errDown)
		r.do(c, reply("late")).wantErr(dedupe.ErrOutcomeUnknown)
		w.wantRuns(3)

		c.Recover = after(0, "", dedupe.ErrNotDone)
		r.do(c, reply("at last")).want("at last", false)
	})
}

func TestDerivedKeysAreStableAndDistinct(t *testing.T) {
	simulate(t, func(w *world) {
		derive := func(name, step string) string {
			c := keyed(name)
			c.RerunSafe = true
			return w.replica(dedupe.Config{}).do(c, func(ctx context.Context) (string, error) {
				key, _ := dedupe.DerivedKey(ctx, step)
				return key, context.DeadlineExceeded
			}).wait().Value
		}
		// Downstream services hold these keys, so they may never change.
		const want = "86f61bc7-2280-4f63-9e79-7a9ca1f0df47"
		if first, again := derive("k", "charge"), derive("k", "charge"); first != want || again != want {
			w.Errorf("got %s and then %s, want %s", first, again, want)
		}
		if derive("k", "email") == want || derive("other", "charge") == want {
			w.Error("another step or key derived the same key")
		}
	})
}
