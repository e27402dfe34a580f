package dedupe_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/grpcguard/grpcguard/dedupe"
)

func from(caller, method, name string) call {
	return call{Key: dedupe.Key{Caller: caller, Method: method, Name: name}, Codec: dedupe.Raw[string]{}}
}

// desert starts work that runs to its time limit, and leaves it. It reports whether the work began.
func (r replica) desert(c call) bool {
	ctx, leave := context.WithCancel(r.w.Context())
	defer synctest.Wait()
	defer leave()
	o := r.start(ctx, c, untilCancelled)
	select {
	case <-o.done:
		o.wantErr(dedupe.ErrOverloaded)
		return false
	default:
		return true
	}
}

func TestOrphansAreCappedFromTheLargestHolderDown(t *testing.T) {
	simulate(t, func(w *world) {
		r := w.replica(dedupe.Config{})
		r.do(from("loud", "charge", "done"), reply("paid")).wait()
		r.desert(from("quiet", "charge", "left"))
		began := 1
		for i := range 1500 {
			if r.desert(from("loud", "charge", fmt.Sprint(i))) {
				began++
			}
		}
		if began != 1000 {
			w.Errorf("%d runs outlive their callers, want 1,000", began)
		}
		r.do(from("loud", "charge", "done"), reply("again")).want("paid", true)
		r.do(from("loud", "charge", "0"), reply("again")).wantErr(dedupe.ErrInProgress)
		r.do(from("loud", "refund", "new"), reply("ran")).want("ran", false)
		r.do(from("quiet", "charge", "new"), reply("ran")).want("ran", false)

		time.Sleep(time.Minute)
		r.do(from("loud", "charge", "1499"), reply("ran")).want("ran", false)
	})
}

func TestOrphansOfManyCallersAreCapped(t *testing.T) {
	for _, each := range []int{1, 10, 1000} {
		simulate(t, func(w *world) {
			r, began := w.replica(dedupe.Config{}), 0
			for i := range 5000 {
				if r.desert(from(fmt.Sprint(i/each), "charge", fmt.Sprint(i))) {
					began++
				}
			}
			if began < 1000 || began > 1500 {
				w.Errorf("with %d calls from each caller, %d runs outlive their callers", each, began)
			}
			time.Sleep(time.Minute)
		})
	}
}

func TestWorkWhoseCallerWaitsIsNoOrphan(t *testing.T) {
	simulate(t, func(w *world) {
		r := w.replica(dedupe.Config{MaxOrphans: 1})
		for _, o := range []*outcome{r.do(keyed("a"), after(time.Second, "ok", nil)), r.do(keyed("b"), after(time.Second, "ok", nil))} {
			o.want("ok", false)
		}
	})
}

func TestReplaysOfALargeResultTakeTurns(t *testing.T) {
	onBoth(t, dedupe.Config{}, func(w *world, owner, other replica) {
		large := strings.Repeat("x", 4<<20)
		first := owner.do(keyed("k"), after(time.Second, large, nil))
		var duplicates []*outcome
		for range 20 {
			duplicates = append(duplicates, other.do(keyed("k"), reply("again")))
		}
		first.wait()
		time.Sleep(250 * time.Millisecond)
		synctest.Wait()
		served := 0
		for _, o := range duplicates {
			select {
			case <-o.done:
				served++
			default:
			}
		}
		if served < 4 || served > 9 {
			w.Errorf("%d replays of 4 MiB came within a quarter of a second, want 16 MiB at once and then 64 MiB a second", served)
		}
		for _, o := range duplicates {
			if o.wait(); o.Value != large {
				w.Errorf("a duplicate got %d bytes and %v", len(o.Value), o.err)
			}
		}
	})
}

func TestStopCancelsTheWorkAndRecordsHowItEnded(t *testing.T) {
	simulate(t, func(w *world) {
		r := w.replica(dedupe.Config{})
		heeds, ignores := r.do(keyed("heeds"), untilCancelled), r.do(keyed("ignores"), after(time.Minute, "late", nil))
		ctx, cancel := context.WithTimeout(w.Context(), time.Second)
		defer cancel()
		start := time.Now()
		if err := errors.Join(r.Stop(ctx), r.Close()); time.Since(start) != time.Second || !strings.Contains(fmt.Sprint(err), "1 calls running") {
			w.Errorf("Stop and Close returned %v after %v", err, time.Since(start))
		}
		heeds.wantErr(dedupe.ErrClosed)
		w.wantState("heeds", dedupe.StateUnknown)
		ignores.want("late", false)
	})
}

func TestStopDoesNotWaitForAStoreThatHangs(t *testing.T) {
	simulate(t, func(w *world) {
		r := w.replica(dedupe.Config{})
		r.do(keyed("running"), after(time.Minute, "paid", nil))
		r.do(keyed("unwritten"), after(time.Second, "paid", nil))
		r.set(down)
		time.Sleep(2 * time.Second)
		r.set(func(context.Context, string, func() error) error { time.Sleep(time.Minute); return errDown })
		time.Sleep(5 * time.Second)
		ctx, cancel := context.WithTimeout(w.Context(), time.Second)
		defer cancel()
		start := time.Now()
		if err := r.Stop(ctx); err == nil || time.Since(start) != time.Second {
			w.Errorf("Stop returned %v after %v", err, time.Since(start))
		}
		time.Sleep(time.Hour)
	})
}

func TestTheFirstCauseCountsHoweverLateTheWorkAsks(t *testing.T) {
	for stopAfter, want := range map[time.Duration]error{time.Second: dedupe.ErrClosed, 3 * time.Second: context.DeadlineExceeded} {
		simulate(t, func(w *world) {
			r := w.replica(dedupe.Config{WorkTimeout: 2 * time.Second})
			first := r.do(keyed("k"), func(ctx context.Context) (string, error) {
				time.Sleep(4 * time.Second)
				return "", context.Cause(ctx)
			})
			time.Sleep(stopAfter)
			_ = r.Stop(w.Context())
			first.wantErr(want)
		})
	}
}
