package dedupe_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/grpcguard/grpcguard/dedupe"
)

var timesOut = after(time.Second, "", context.DeadlineExceeded)

// settlers are the operator's two ways to end an unknown key.
var settlers = map[string]func(r replica, name string, run ...dedupe.Token) error{
	"Forget": func(r replica, name string, run ...dedupe.Token) error {
		return r.Forget(r.w.Context(), keyed(name).Key, run...)
	},
	"Resolve": func(r replica, name string, run ...dedupe.Token) error {
		return r.Resolve(r.w.Context(), keyed(name).Key, dedupe.Outcome{Result: []byte("resolved")}, run...)
	},
}

func onEachSettler(t *testing.T, scene func(w *world, r replica, settle func(name string, run ...dedupe.Token) error)) {
	for how, settle := range settlers {
		t.Run(how, func(t *testing.T) {
			simulate(t, func(w *world) {
				r := w.replica(dedupe.Config{})
				scene(w, r, func(name string, run ...dedupe.Token) error { return settle(r, name, run...) })
			})
		})
	}
}

func (r replica) lookup(name string) dedupe.Entry {
	r.w.Helper()
	entry, err := r.Lookup(r.w.Context(), keyed(name).Key)
	if err != nil {
		r.w.Fatal(err)
	}
	return entry
}

func (w *world) wantStateError(err error, state dedupe.State) {
	w.Helper()
	if refused, ok := errors.AsType[*dedupe.StateError](err); !ok || refused.State != state || !strings.Contains(err.Error(), state.String()) {
		w.Errorf("got %v, want an error that names the state %v", err, state)
	}
}

func TestAnOperatorListsAndForgetsAnUnknownKey(t *testing.T) {
	simulate(t, func(w *world) {
		r := w.replica(dedupe.Config{})
		r.do(keyed("k"), timesOut).wantErr(context.DeadlineExceeded)
		for unresolved, err := range r.ListUnknown(w.Context()) {
			if err != nil || unresolved.Key != keyed("k").Key || !unresolved.Since.Equal(time.Now()) {
				w.Errorf("listed %+v, %v", unresolved, err)
			}
			if err := r.Forget(w.Context(), unresolved.Key); err != nil {
				w.Error(err)
			}
		}
		r.do(keyed("k"), reply("ran")).want("ran", false)
	})
}

func TestRetriesReplayWhatAnOperatorResolved(t *testing.T) {
	simulate(t, func(w *world) {
		r := w.replica(dedupe.Config{TTL: time.Hour, MaxReplyBytes: 8})
		resolve := func(name string, outcome dedupe.Outcome) error {
			r.do(keyed(name), timesOut).wait()
			return r.Resolve(w.Context(), keyed(name).Key, outcome, r.lookup(name).Run)
		}
		if err := errors.Join(resolve("paid", dedupe.Outcome{Result: []byte("ch_1")}), resolve("declined", dedupe.Outcome{Err: errors.New("declined")})); err != nil {
			w.Fatal(err)
		}
		r.do(keyed("paid"), reply("again")).want("ch_1", true)
		if got := r.do(keyed("declined"), reply("again")).wait(); got.err == nil || got.err.Error() != "declined" || !got.Replayed {
			w.Errorf("got %+v, %v", got.Result, got.err)
		}
		if paid, declined := r.lookup("paid"), r.lookup("declined"); string(paid.Result) != "ch_1" || paid.Err != nil || declined.Err.Error() != "declined" {
			w.Errorf("Lookup gave %+v and %+v", paid, declined)
		}

		if err := resolve("large", dedupe.Outcome{Result: []byte("too long to keep")}); err == nil || !strings.Contains(err.Error(), "MaxReplyBytes") {
			w.Errorf("a result that is too large gave %v", err)
		}
		time.Sleep(time.Hour)
		w.wantState("paid", dedupe.StateAbsent)
		w.wantState("large", dedupe.StateUnknown)
	})
}

func TestOnlyAnUnknownKeyIsSettled(t *testing.T) {
	onEachSettler(t, func(w *world, r replica, settle func(string, ...dedupe.Token) error) {
		r.do(keyed("done"), reply("paid")).wait()
		running := r.do(keyed("running"), after(time.Second, "paid", nil))
		for _, state := range []dedupe.State{dedupe.StateDone, dedupe.StateRunning, dedupe.StateAbsent} {
			w.wantStateError(settle(state.String()), state)
		}
		running.want("paid", false)
		r.do(keyed("done"), reply("again")).want("paid", true)
		r.do(keyed("running"), reply("again")).want("paid", true)
	})
}

func TestAKeyIsNotSettledWhileThisProcessKnowsBetter(t *testing.T) {
	onEachSettler(t, func(w *world, r replica, settle func(string, ...dedupe.Token) error) {
		slow := r.do(keyed("slow"), after(time.Minute, "paid", nil))
		r.do(keyed("unwritten"), after(time.Second, "paid", nil))
		r.set(down)
		time.Sleep(20*time.Second + time.Millisecond)
		r.set(nil)
		w.wantStateError(settle("slow"), dedupe.StateRunning)
		w.wantStateError(settle("unwritten"), dedupe.StateDone)
		slow.want("paid", false)
	})
}

func TestAKeyThatHasRunAgainIsNotSettled(t *testing.T) {
	rerun := keyed("k")
	rerun.RerunSafe = true
	t.Run("since the operator looked", func(t *testing.T) {
		onEachSettler(t, func(w *world, r replica, settle func(string, ...dedupe.Token) error) {
			r.do(rerun, timesOut).wait()
			seen := r.lookup("k").Run
			r.do(rerun, timesOut).wait()
			if err := settle("k", seen); !errors.Is(err, dedupe.ErrAnotherRun) {
				w.Errorf("got %v", err)
			}
			if err := settle("k", r.lookup("k").Run); err != nil {
				w.Error(err)
			}
		})
	})
	for state, fn := range map[dedupe.State]work{
		dedupe.StateRunning: after(time.Second, "paid", nil), dedupe.StateDone: reply("paid"), dedupe.StateUnknown: after(0, "", context.Canceled),
	} {
		t.Run("between its two steps, and is "+state.String(), func(t *testing.T) {
			onEachSettler(t, func(w *world, r replica, settle func(string, ...dedupe.Token) error) {
				w.leaveUnknown("k")
				r.beforeItsWrite(func() { w.replica(dedupe.Config{}).do(rerun, fn) })
				if err := settle("k"); err == nil {
					w.Error("it was settled")
				}
				w.wantState("k", state)
			})
		})
	}
}

func TestAKeyThatItsLateOwnerCompletesIsNotSettled(t *testing.T) {
	onEachSettler(t, func(w *world, r replica, settle func(string, ...dedupe.Token) error) {
		w.leaveUnknown("k")
		late := dedupe.Lease{ID: keyed("k").Key.ID(), Owner: r.lookup("k").Run, TTL: time.Hour}
		r.beforeItsWrite(func() { _ = w.store.Complete(w.Context(), late, []byte("rpaid")) })
		w.wantStateError(settle("k"), dedupe.StateDone)
		r.do(keyed("k"), reply("again")).want("paid", true)
	})
}

// beforeItsWrite calls meddle just before the replica's next step that is not a read.
func (r replica) beforeItsWrite(meddle func()) {
	r.set(func(_ context.Context, step string, apply func() error) error {
		if step != "get" {
			r.set(nil)
			meddle()
		}
		return apply()
	})
}
