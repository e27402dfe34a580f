package dedupe_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/grpcguard/grpcguard/dedupe"
)

// nested returns work that calls Do for inner.
func (r replica) nested(inner call, fn work) work {
	return func(ctx context.Context) (string, error) {
		got, err := dedupe.Do(ctx, r.Deduper, inner, fn)
		return got.Value, err
	}
}

func TestNestedWorkCountsAsAWrite(t *testing.T) {
	declined := errors.New("declined")
	for name, test := range map[string]struct {
		prepare func(r replica) // What the inner key has been through.
		inner   work
		wrote   bool
	}{
		"it does its work":       {inner: reply("ok"), wrote: true},
		"it ends in Final":       {inner: after(0, "", dedupe.Final(declined)), wrote: true},
		"it times out":           {inner: after(0, "", context.DeadlineExceeded), wrote: true},
		"it is replayed":         {prepare: func(r replica) { r.do(keyed("inner"), reply("ok")) }, wrote: true},
		"its reply was not kept": {prepare: func(r replica) { r.do(keyed("inner"), reply("too long to keep")) }, wrote: true},
		"it is unknown":          {prepare: func(r replica) { r.w.leaveUnknown("inner") }, wrote: true},
		"it frees its key":       {inner: after(0, "", declined)},
		"it says NotDone":        {inner: after(0, "", dedupe.NotDone(context.DeadlineExceeded))},
	} {
		for ending, end := range map[string]func() error{
			"an error": func() error { return declined },
			"NotDone":  func() error { return dedupe.NotDone(declined) },
			"a panic":  func() error { panic("bug") },
		} {
			t.Run(name+", then "+ending, func(t *testing.T) {
				simulate(t, func(w *world) {
					r := w.replica(dedupe.Config{MaxReplyBytes: 8})
					if test.prepare != nil {
						test.prepare(r)
					}
					r.do(keyed("outer"), func(ctx context.Context) (string, error) {
						_, _ = r.nested(keyed("inner"), test.inner)(ctx)
						return "", end()
					}).wait()
					w.wantState("outer", map[bool]dedupe.State{true: dedupe.StateUnknown, false: dedupe.StateAbsent}[test.wrote])
				})
			})
		}
	}
}

func TestANestedReadIsNoWrite(t *testing.T) {
	simulate(t, func(w *world) {
		cache, err := dedupe.New(dedupe.NoRetention{}, dedupe.Config{})
		if err != nil {
			w.Fatal(err)
		}
		w.Cleanup(func() { _ = cache.Close() })
		w.replica(dedupe.Config{}).do(keyed("outer"), func(ctx context.Context) (string, error) {
			_, _ = dedupe.Do(ctx, cache, keyed("price"), reply("10"))
			return "", errors.New("too dear")
		}).wait()
		w.wantState("outer", dedupe.StateAbsent)
	})
}

func TestNestedWorkIsCancelledWithTheWorkAroundIt(t *testing.T) {
	simulate(t, func(w *world) {
		outer, inner, c := w.replica(dedupe.Config{}), w.replica(dedupe.Config{}), keyed("outer")
		c.RerunSafe = true
		first := outer.do(c, func(ctx context.Context) (string, error) {
			_, err := inner.nested(keyed("inner"), func(ctx context.Context) (string, error) {
				<-ctx.Done()
				w.wantState("outer", dedupe.StateRunning) // Nobody can have taken it over yet.
				return "", dedupe.CheckLease(ctx)
			})(ctx)
			if !errors.Is(err, dedupe.ErrNotOwner) {
				w.Errorf("the inner work ended in %v", err)
			}
			return inner.nested(keyed("later"), reply("ran"))(context.WithoutCancel(ctx))
		})
		outer.set(down)
		first.wantErr(dedupe.ErrNotOwner)
		w.wantState("inner", dedupe.StateUnknown)
		w.wantState("later", dedupe.StateAbsent)
	})
}

func TestNestedWorkOutlivesWorkThatHasReturned(t *testing.T) {
	simulate(t, func(w *world) {
		r := w.replica(dedupe.Config{})
		r.do(keyed("outer"), func(ctx context.Context) (string, error) {
			go func() {
				_, _ = r.nested(keyed("mail"), func(ctx context.Context) (string, error) {
					time.Sleep(30 * time.Second)
					return "sent", dedupe.CheckLease(ctx)
				})(ctx)
			}()
			time.Sleep(time.Second)
			return "paid", nil
		}).want("paid", false)
		time.Sleep(time.Minute)
		w.wantState("mail", dedupe.StateDone)
	})
}

func TestWorkThatWasStoppedHoldsNothingBackOnceItHasReturned(t *testing.T) {
	simulate(t, func(w *world) {
		r := w.replica(dedupe.Config{})
		var later context.Context
		r.do(keyed("outer"), func(ctx context.Context) (string, error) {
			later = context.WithoutCancel(ctx)
			return after(2*time.Minute, "late", nil)(ctx)
		}).want("late", false)
		r.start(later, keyed("mail"), reply("sent")).want("sent", false)
	})
}
