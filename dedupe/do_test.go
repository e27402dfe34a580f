package dedupe_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/grpcguard/grpcguard/backoff"
	"github.com/grpcguard/grpcguard/dedupe"
)

// onBoth runs a scene with the duplicates on the owner's replica, and again with them on another.
func onBoth(t *testing.T, cfg dedupe.Config, scene func(w *world, owner, other replica)) {
	t.Run("one replica", func(t *testing.T) {
		simulate(t, func(w *world) { r := w.replica(cfg); scene(w, r, r) })
	})
	t.Run("two replicas", func(t *testing.T) {
		simulate(t, func(w *world) { scene(w, w.replica(cfg), w.replica(cfg)) })
	})
}

func TestDuplicatesShareOneRun(t *testing.T) {
	onBoth(t, dedupe.Config{}, func(w *world, owner, other replica) {
		first := owner.do(keyed("k"), after(time.Second, "paid", nil))
		var duplicates []*outcome
		for range 7 {
			duplicates = append(duplicates, other.do(keyed("k"), reply("again")))
		}
		first.want("paid", false)
		for _, duplicate := range duplicates {
			duplicate.want("paid", true)
		}
		other.do(keyed("k"), reply("again")).want("paid", true)
		w.wantRuns(1)
	})
}

func TestDistinctKeysRunInParallel(t *testing.T) {
	simulate(t, func(w *world) {
		r := w.replica(dedupe.Config{})
		var calls []*outcome
		// The last two differ only in where their parts end.
		for _, key := range []dedupe.Key{
			{Caller: "a", Name: "k"}, {Caller: "b", Name: "k"}, {Method: "mk", Name: "k"}, {Method: "m", Name: "kk"},
		} {
			calls = append(calls, r.do(call{Key: key, Codec: dedupe.Raw[string]{}}, after(100*time.Millisecond, "ok", nil)))
		}
		w.wantRuns(4) // All have begun, and no time has passed.
		for _, c := range calls {
			c.want("ok", false)
		}
	})
}

func TestAnotherRequestIsRefusedInEveryState(t *testing.T) {
	onBoth(t, dedupe.Config{}, func(w *world, owner, other replica) {
		running := owner.do(keyed("running"), after(time.Second, "ok", nil))
		owner.do(keyed("done"), reply("ok")).want("ok", false)
		w.leaveUnknown("unknown")
		for _, name := range []string{"running", "done", "unknown"} {
			c := keyed(name)
			c.Fingerprint[0], c.RerunSafe = 1, true
			other.do(c, reply("other")).wantErr(dedupe.ErrKeyReused)
		}
		running.want("ok", false)
		w.wantRuns(2)
	})
}

type doubt bool

func (doubt) Error() string   { return "downstream failed" }
func (d doubt) InDoubt() bool { return bool(d) }

func timesOutThenIsRefused(ctx context.Context) (string, error) {
	retrier, _ := backoff.New(backoff.Config{Policy: backoff.Policy{MaxAttempts: 2}})
	return backoff.Do(ctx, retrier, func(_ context.Context, attempt int) (string, error) {
		return "", backoff.Transient([]error{os.ErrDeadlineExceeded, errDown}[attempt-1])
	})
}

func TestHowTheWorkEndsDecidesTheKey(t *testing.T) {
	failure := errors.New("declined")
	fail := func(err error) work { return after(time.Second, "", err) }
	panics := func(context.Context) (string, error) { time.Sleep(time.Second); panic("bug") }
	exits := func(context.Context) (string, error) { time.Sleep(time.Second); runtime.Goexit(); return "", nil }

	for name, test := range map[string]struct {
		work    work
		strict  bool
		unknown bool
	}{
		"an error":                    {work: fail(failure)},
		"an error, when strict":       {work: fail(failure), strict: true},
		"a call that did not run":     {work: fail(doubt(false))},
		"a panic":                     {work: panics},
		"Goexit":                      {work: exits},
		"a panic, when strict":        {work: panics, strict: true, unknown: true},
		"Goexit, when strict":         {work: exits, strict: true, unknown: true},
		"a timeout that did nothing":  {work: fail(fmt.Errorf("lookup: %w", dedupe.NotDone(context.DeadlineExceeded)))},
		"nothing, past its timeout":   {work: after(3*time.Second, "", dedupe.NotDone(failure))},
		"nothing, beside a timeout":   {work: fail(errors.Join(dedupe.NotDone(failure), context.DeadlineExceeded)), unknown: true},
		"a nested reply not kept":     {work: fail(dedupe.ErrReplyNotKept), unknown: true},
		"a marked error":              {work: fail(fmt.Errorf("charge: %w", dedupe.Unknown(failure))), unknown: true},
		"a timeout":                   {work: fail(context.DeadlineExceeded), unknown: true},
		"a socket's timeout":          {work: fail(os.ErrDeadlineExceeded), unknown: true},
		"a cancellation":              {work: fail(fmt.Errorf("query: %w", context.Canceled)), unknown: true},
		"one of two calls in doubt":   {work: fail(errors.Join(doubt(false), doubt(true))), unknown: true},
		"a timeout, then refusals":    {work: timesOutThenIsRefused, unknown: true},
		"a nested unknown outcome":    {work: fail(dedupe.ErrOutcomeUnknown), unknown: true},
		"any error after its timeout": {work: after(3*time.Second, "", failure), unknown: true},
	} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, dedupe.Config{WorkTimeout: 2 * time.Second}, func(w *world, owner, other replica) {
				c := keyed("k")
				c.Strict = test.strict
				first := owner.do(c, test.work)
				waiters := []*outcome{other.do(c, reply("second")), other.do(c, reply("second")), other.do(c, reply("second"))}
				if first.wait(); first.err == nil && !first.panicked {
					w.Errorf("the first call got %+v", first.Result)
				}
				for _, waiter := range waiters {
					if test.unknown {
						waiter.wantErr(dedupe.ErrOutcomeUnknown)
					} else if waiter.wait().Value != "second" {
						w.Errorf("a waiter got %+v, %v", waiter.Result, waiter.err)
					}
				}
				w.wantRuns(map[bool]int64{true: 1, false: 2}[test.unknown])
			})
		})
	}
}

func TestAFinalErrorIsReplayed(t *testing.T) {
	onBoth(t, dedupe.Config{}, func(w *world, owner, other replica) {
		stolen := errors.New("card stolen")
		first, waiter := owner.do(keyed("k"), after(time.Second, "", dedupe.Final(stolen))), other.do(keyed("k"), reply("again"))
		first.wantErr(stolen)
		if waiter.wait(); waiter.err == nil || waiter.err.Error() != "card stolen" || !waiter.Replayed {
			w.Errorf("the duplicate got %+v, %v", waiter.Result, waiter.err)
		}
		w.wantRuns(1)
	})
}

type brokenCodec struct {
	dedupe.Raw[string]
	append func() error
}

func (c brokenCodec) Append(dst []byte, _ string) ([]byte, error) { return dst, c.append() }

func TestAResultThatCannotBeKeptStillEndsTheKey(t *testing.T) {
	onBoth(t, dedupe.Config{MaxReplyBytes: 4}, func(w *world, owner, other replica) {
		owner.do(keyed("fits"), reply("four")).want("four", false)
		other.do(keyed("fits"), reply("again")).want("four", true)

		unencodable, panicky := keyed("unencodable"), keyed("panicky")
		unencodable.Codec = brokenCodec{append: func() error { return errors.New("no") }}
		panicky.Codec = brokenCodec{append: func() error { panic("no") }}
		for _, c := range []call{keyed("large"), unencodable, panicky} {
			first, waiter := owner.do(c, after(time.Second, "large", nil)), other.do(c, reply("again"))
			if !first.wait().panicked {
				first.want("large", false)
			}
			waiter.wantErr(dedupe.ErrReplyNotKept)
		}

		undecodable := keyed("fits")
		undecodable.Codec = dedupe.JSON[string]{}
		other.do(undecodable, reply("again")).wantErr(dedupe.ErrReplyNotKept)
		w.wantRuns(4)
	})
}

func TestAWaiterLeavesAtEachOfItsLimits(t *testing.T) {
	onBoth(t, dedupe.Config{MaxWaiters: 2}, func(w *world, owner, other replica) {
		hung := owner.do(keyed("k"), after(5*time.Minute, "at last", nil))
		leavesAfter := func(o *outcome, want time.Duration) {
			w.Helper()
			start := time.Now()
			if o.wantErr(dedupe.ErrInProgress); time.Since(start) != want {
				w.Errorf("it left after %v, want %v", time.Since(start), want)
			}
		}
		ctx, cancel := context.WithTimeout(w.Context(), time.Second)
		defer cancel()
		leavesAfter(other.start(ctx, keyed("k"), reply("again")), time.Second)

		patient := other.do(keyed("k"), reply("again"))
		other.do(keyed("k"), reply("again"))
		other.do(keyed("k"), reply("again"))
		leavesAfter(other.do(keyed("k"), reply("again")), 0)
		leavesAfter(patient, 10*time.Second)

		time.Sleep(4 * time.Minute)
		w.wantState("k", dedupe.StateRunning)
		hung.want("at last", false)
		w.wantRuns(1)
	})
}

func TestWaitersOnAllKeysAreCapped(t *testing.T) {
	simulate(t, func(w *world) {
		r := w.replica(dedupe.Config{MaxWaiters: 1})
		var waiters []*outcome
		for i := range 17 {
			r.do(keyed(fmt.Sprint(i)), after(time.Second, "ok", nil))
			waiters = append(waiters, r.do(keyed(fmt.Sprint(i)), reply("again")))
		}
		waiters[16].wantErr(dedupe.ErrInProgress)
		for _, waiter := range waiters[:16] {
			waiter.want("ok", true)
		}
	})
}

func TestTheWorkOutlivesItsCaller(t *testing.T) {
	type traceKey struct{}
	onBoth(t, dedupe.Config{}, func(w *world, owner, other replica) {
		ctx, cancel := context.WithCancelCause(context.WithValue(w.Context(), traceKey{}, "trace"))
		var child context.Context
		first := owner.start(ctx, keyed("k"), func(ctx context.Context) (string, error) {
			var stop context.CancelFunc
			child, stop = context.WithCancel(ctx)
			w.Cleanup(stop)
			time.Sleep(time.Second)
			return fmt.Sprint(child.Value(traceKey{}), " ", context.Cause(ctx), " ", child.Err()), nil
		})
		cancel(errors.New("the caller left"))
		other.do(keyed("k"), reply("again")).want("trace <nil> <nil>", true)
		if first.wait(); child.Err() == nil {
			w.Error("the work's context is live after the work")
		}

		owner.start(ctx, keyed("late"), reply("ran")).wantErr(context.Canceled)
		w.wantRuns(1)
	})
}

func TestTheWorkHasItsOwnTimeLimit(t *testing.T) {
	for callers, want := range map[time.Duration]time.Duration{
		time.Second: time.Minute, 5 * time.Minute: 5 * time.Minute, time.Hour: 10 * time.Minute,
	} {
		simulate(t, func(w *world) {
			ctx, cancel := context.WithTimeout(w.Context(), callers)
			defer cancel()
			start := time.Now()
			w.replica(dedupe.Config{}).start(ctx, keyed("k"), untilCancelled).wantErr(context.DeadlineExceeded)
			if time.Since(start) != want {
				w.Errorf("with a deadline in %v, the work had %v, want %v", callers, time.Since(start), want)
			}
		})
	}
}

func untilCancelled(ctx context.Context) (string, error) {
	<-ctx.Done()
	return "", context.Cause(ctx)
}

func TestAnUnknownOutcomeNamesItsCause(t *testing.T) {
	for cause, fn := range map[string]work{
		"Config.WorkTimeout (1m0s)": func(ctx context.Context) (string, error) { <-ctx.Done(); return "", ctx.Err() },
		"the processor hung up":     after(0, "", dedupe.Unknown(errors.New("the processor hung up"))),
		"panicked":                  func(context.Context) (string, error) { panic("bug") },
	} {
		simulate(t, func(w *world) {
			var log strings.Builder
			c := keyed("k")
			c.Strict = true
			got := w.replica(dedupe.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))}).do(c, fn).wait()
			if !strings.Contains(log.String(), cause) || !got.panicked && !strings.Contains(got.err.Error(), cause) {
				w.Errorf("the error %v or the log lacks %q: %s", got.err, cause, &log)
			}
		})
	}
}

func TestJSONReplaysEveryDigit(t *testing.T) {
	simulate(t, func(w *world) {
		r, c := w.replica(dedupe.Config{}), dedupe.Call[map[string]any]{Key: keyed("k").Key, Codec: dedupe.JSON[map[string]any]{}}
		for range 2 {
			got, err := dedupe.Do(w.Context(), r.Deduper, c, func(context.Context) (map[string]any, error) {
				return map[string]any{"id": int64(1152921504606846977), "fees": []any{0.1}}, nil
			})
			if text := fmt.Sprint(got.Value); err != nil || text != "map[fees:[0.1] id:1152921504606846977]" {
				w.Errorf("got %s, %v", text, err)
			}
		}
	})
}

func TestARecordLastsOneTTL(t *testing.T) {
	simulate(t, func(w *world) {
		r := w.replica(dedupe.Config{TTL: time.Hour})
		r.do(keyed("k"), after(time.Minute, "first", nil)).want("first", false)
		time.Sleep(time.Hour - time.Millisecond)
		r.do(keyed("k"), reply("second")).want("first", true)
		time.Sleep(time.Millisecond)
		r.do(keyed("k"), reply("second")).want("second", false)
	})
}

// permit records what a call does with its place under a concurrency limit.
type permit struct {
	left    atomic.Bool
	refusal error
}

func (p *permit) Leave() { p.left.Store(true) }

func (p *permit) Enter(context.Context) error {
	if p.left.Load() && p.refusal != nil {
		return p.refusal
	}
	p.left.Store(false)
	return nil
}

func TestAWaiterHoldsNoPermitAndNeedsOneToClaim(t *testing.T) {
	onBoth(t, dedupe.Config{}, func(w *world, owner, other replica) {
		shed := errors.New("shed")
		for _, p := range []*permit{{}, {refusal: shed}} {
			c := keyed(fmt.Sprint(p.refusal))
			owner.do(c, after(time.Second, "", errors.New("declined")))
			c.Permit = p
			waiter := other.do(c, func(context.Context) (string, error) { return fmt.Sprint("left: ", p.left.Load()), nil })
			if !p.left.Load() {
				w.Error("the waiter holds its permit")
			}
			if p.refusal == nil {
				waiter.want("left: false", false)
			} else {
				waiter.wantErr(shed)
				w.wantState(c.Key.Name, dedupe.StateAbsent)
			}
		}
	})
}

func TestNoRetentionMergesOnlyCallsThatOverlap(t *testing.T) {
	simulate(t, func(w *world) {
		r := w.replica(dedupe.Config{MaxReplyBytes: 8})
		r.Store = dedupe.NoRetention{}
		first, second := r.do(keyed("k"), after(time.Second, "read", nil)), r.do(keyed("k"), reply("again"))
		first.want("read", false)
		second.want("read", true)

		first, second = r.do(keyed("k"), after(time.Second, "too large to share", nil)), r.do(keyed("k"), reply("own"))
		first.want("too large to share", false)
		second.want("own", false)

		runs := 0
		for range 10_000 {
			_, _ = dedupe.Do(w.Context(), r.Deduper, keyed("k"), func(context.Context) (string, error) { runs++; return "", nil })
		}
		if runs != 10_000 {
			w.Errorf("10,000 calls in a row ran %d times", runs)
		}
	})
}

func TestBadInputNamesItsCause(t *testing.T) {
	simulate(t, func(w *world) {
		newDeduper := func(cfg dedupe.Config) error { _, err := dedupe.New(w.store, cfg); return err }
		_, noStore := dedupe.New(nil, dedupe.Config{})
		_, badCap := dedupe.NewMemoryStore(dedupe.MemoryConfig{MaxBytesPerCaller: -1})
		_, noKey := dedupe.DerivedKey(w.Context(), "step")
		r := w.replica(dedupe.Config{})
		for cause, err := range map[string]error{
			"store":             noStore,
			"MaxBytesPerCaller": badCap,
			"idempotency key":   noKey,
			"TTL":               newDeduper(dedupe.Config{TTL: 1<<63 - 1}),
			"Lease":             newDeduper(dedupe.Config{Lease: 15}),
			"WorkTimeout":       newDeduper(dedupe.Config{WorkTimeout: -1}),
			"MaxWaiters":        newDeduper(dedupe.Config{MaxWaiters: -1}),
			"Key.Name":          r.do(keyed(""), reply("ran")).wait().err,
			"Codec":             r.do(call{Key: keyed("k").Key}, reply("ran")).wait().err,
		} {
			if err == nil || !strings.Contains(err.Error(), cause) {
				w.Errorf("got %v, want an error that names %s", err, cause)
			}
		}
		w.wantRuns(0)
	})
}
