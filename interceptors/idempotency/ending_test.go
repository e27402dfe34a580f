package idempotency_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/grpcguard/grpcguard/backoff"
	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/interceptors/idempotency"
	"github.com/grpcguard/grpcguard/interceptors/method"
	"github.com/grpcguard/grpcguard/internal/refusal"
	"github.com/grpcguard/grpcguard/internal/testkit/grpctest/testpb"
	"github.com/grpcguard/grpcguard/internal/wire"
)

var errDeclined = status.Error(codes.FailedPrecondition, "the card was declined")

// keyFate is what a test expects of a key after its first call.
type keyFate int

const (
	free keyFate = iota
	stored
	unknown
)

type ending struct {
	work work
	code codes.Code
	// The key's fate by default, on a strict method, and after a write that the guard saw.
	plain, strict, afterWrite keyFate
}

func endings() map[string]ending {
	wrapped := func(err error) error { return fmt.Errorf("step: %w", err) }
	errBusy := status.Error(codes.Unavailable, "busy")
	afterItsLimit := func(err error) work {
		return func(ctx context.Context, _ int64) error { <-ctx.Done(); return err }
	}
	all := map[string]ending{
		"Final":                      {fails(dedupe.Final(errBusy)), codes.Unavailable, stored, stored, stored},
		"Final, wrapped":             {fails(wrapped(dedupe.Final(errBusy))), codes.Unavailable, stored, stored, stored},
		"NotDone":                    {fails(dedupe.NotDone(errBusy)), codes.Unavailable, free, free, unknown},
		"NotDone, wrapped":           {fails(wrapped(dedupe.NotDone(errBusy))), codes.Unavailable, free, free, unknown},
		"NotDone of a timeout":       {fails(dedupe.NotDone(context.DeadlineExceeded)), codes.DeadlineExceeded, free, free, unknown},
		"NotDone of a rejection":     {fails(dedupe.NotDone(errDeclined)), codes.FailedPrecondition, free, free, stored},
		"NotDone of one step of two": {fails(errors.Join(dedupe.NotDone(errBusy), errors.New("502"))), codes.Unavailable, unknown, unknown, unknown},
		"NotDone after its limit":    {afterItsLimit(dedupe.NotDone(errBusy)), codes.Unavailable, free, free, unknown},
		"two rejections":             {fails(errors.Join(errDeclined, errDeclined)), codes.FailedPrecondition, free, stored, stored},
		"a rejection out of a loop":  {fails(&backoff.Error{Last: errDeclined, Stop: backoff.ErrPermanent}), codes.FailedPrecondition, free, stored, stored},
		"a rejection, wrapped":       {fails(wrapped(errDeclined)), codes.FailedPrecondition, free, stored, stored},
	}
	for name, test := range map[string]ending{
		"a nested refusal":                {work: fails(wrapped(dedupe.ErrKeyReused)), code: codes.Unknown},
		"a plain error":                   {work: fails(errors.New("failed")), code: codes.Unknown},
		"a panic":                         {work: func(context.Context, int64) error { panic("secret") }, code: codes.Internal},
		"a wrapped timeout":               {work: fails(wrapped(context.DeadlineExceeded)), code: codes.DeadlineExceeded},
		"a rejection marked Unknown":      {work: fails(dedupe.Unknown(errDeclined)), code: codes.FailedPrecondition},
		"a rejection with a timeout":      {work: fails(errors.Join(errDeclined, context.DeadlineExceeded)), code: codes.FailedPrecondition},
		"a rejection of one step of two":  {work: fails(errors.Join(errDeclined, errors.New("502"))), code: codes.FailedPrecondition},
		"a rejection beside another code": {work: fails(errors.Join(errDeclined, errBusy)), code: codes.FailedPrecondition},
		"a rejection after its limit":     {work: afterItsLimit(errDeclined), code: codes.FailedPrecondition},
	} {
		all[name] = ending{test.work, test.code, unknown, unknown, unknown}
	}
	rejections := []codes.Code{
		codes.InvalidArgument, codes.NotFound, codes.AlreadyExists, codes.PermissionDenied,
		codes.FailedPrecondition, codes.OutOfRange, codes.Unauthenticated, codes.Unimplemented,
	}
	for code := codes.Canceled; code <= codes.Unauthenticated+1; code++ {
		test := ending{fails(status.Error(code, "failed")), code, unknown, unknown, unknown}
		if slices.Contains(rejections, code) {
			test.plain, test.strict, test.afterWrite = free, stored, stored
		}
		all[code.String()] = test
	}
	return all
}

// writes does some deduplicated work of its own, which the guard sees, and then next.
func (r *rig) writes(next work) work {
	return func(ctx context.Context, run int64) error {
		call := dedupe.Call[string]{Key: dedupe.Key{Name: "step"}, Codec: dedupe.Raw[string]{}}
		if _, err := dedupe.Do(ctx, r.guard.Deduper(), call, func(context.Context) (string, error) { return "", nil }); err != nil {
			r.t.Error(err)
		}
		return next(ctx, run)
	}
}

func TestHowAHandlerEndsDecidesItsKey(t *testing.T) {
	for mode, cfg := range map[string]idempotency.Config{
		"plain":         {},
		"after a write": {},
		"strict":        {Methods: method.Specs{required: {Strict: true}}},
		"Recover":       recovering(func(context.Context, *message) (*message, error) { return nil, errors.New("cannot tell") }),
	} {
		for name, test := range endings() {
			scene(t, mode+"/"+name, func(t *testing.T) {
				r, want := &rig{cfg: cfg, work: firstRun(test.work)}, test.plain
				switch mode {
				case "strict":
					want = test.strict
				case "after a write":
					r.work, want = r.writes(r.work), test.afterWrite
				}
				first := start(t, r).call(order.within(time.Second))
				if time.Sleep(time.Minute); !strings.HasSuffix(name, "after its limit") {
					first.wantCode(test.code)
					advice := wire.Read(status.Convert(first.err), first.trailer)
					wantStop := want == stored || want == unknown && mode != "Recover"
					if advice.Refused || advice.Stop != wantStop || (advice.Outcome == wire.InDoubt) != (want == unknown) {
						t.Errorf("the handler's error came with %+v", advice)
					}
				}

				switch again := r.call(order); want {
				case free:
					again.wantFresh(2)
				case unknown:
					again.wantRefusal(refusal.OutcomeUnknown)
				case stored:
					if !again.replayed() || !errors.Is(again.err, first.err) || !wire.Read(nil, again.trailer).Stop {
						t.Errorf("got %v with %v, want a replay of %v that says stop", again.err, again.trailer, first.err)
					}
				}
			})
		}
	}
}

func TestAfterATakeoverOnlyAReplyOrFinalSettlesTheKey(t *testing.T) {
	for name, test := range endings() {
		if strings.HasSuffix(name, "after its limit") {
			continue
		}
		for _, wrote := range []bool{false, true} {
			scene(t, fmt.Sprint(name, ", after a write: ", wrote), func(t *testing.T) {
				r := start(t, &rig{cfg: idempotency.Config{Methods: method.Specs{required: {RerunSafe: true, Strict: true}}}})
				r.work = fails(errors.New("502"))
				r.call(order).wantCode(codes.Unknown)
				fate := test.plain
				if r.work = test.work; wrote {
					r.work, fate = r.writes(r.work), test.afterWrite
				}

				switch got := r.call(order); {
				case strings.HasPrefix(name, "Final"):
					got.wantCode(test.code)
					r.wantState(dedupe.StateDone)
					return
				case fate == unknown && !wire.Rejects(test.code):
					got.wantCode(test.code)
				default:
					got.wantRefusal(refusal.OutcomeUnknown)
				}
				r.wantState(dedupe.StateUnknown)
			})
		}
	}
}

func TestARejectionAfterErrNotDoneFreesTheKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, _ := startUnknown(t, func() (*message, error) { return nil, dedupe.ErrNotDone })
		r.work = fails(errDeclined)
		r.call(order).wantCode(codes.FailedPrecondition)
		r.wantState(dedupe.StateAbsent)
	})
}

func TestAHandlerThatPassesItsLimitIsToldWhichLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, &rig{work: func(ctx context.Context, _ int64) error { <-ctx.Done(); return ctx.Err() }})
		got := r.call(order.within(time.Hour))
		if got.wantCode(codes.DeadlineExceeded); !strings.Contains(got.err.Error(), "WorkTimeout") {
			t.Errorf("got %v", got.err)
		}
	})
}

func TestMarkLeavesTheStatusAsItIs(t *testing.T) {
	for name, mark := range map[string]func(error) error{"Final": dedupe.Final, "Unknown": dedupe.Unknown} {
		scene(t, name, func(t *testing.T) {
			r := start(t, &rig{work: fails(mark(errDeclined))})
			for _, q := range []request{order, {method: testpb.Test_Optional_FullMethodName}} {
				if got := r.call(q); !errors.Is(got.err, errDeclined) {
					t.Errorf("got %v, want %v", got.err, errDeclined)
				}
			}
		})
	}
}

func TestOneWaiterRunsAfterAFailure(t *testing.T) {
	for name, fail := range map[string]func() error{
		"error":  func() error { return errDeclined },
		"panic":  func() error { panic("secret") },
		"Goexit": func() error { runtime.Goexit(); return nil },
	} {
		scene(t, name, func(t *testing.T) {
			cfg := idempotency.Config{Methods: method.Specs{required: {RerunSafe: name != "error"}}}
			r := start(t, &rig{cfg: cfg, work: func(_ context.Context, run int64) error {
				if time.Sleep(time.Second); run == 1 {
					return fail()
				}
				return nil
			}})
			first := r.begin(order)
			var replayed []bool
			for _, wait := range []func() response{r.begin(order), r.begin(order), r.begin(order)} {
				got := wait()
				got.want(2, got.replayed())
				got.wantTook(2 * time.Second)
				replayed = append(replayed, got.replayed())
			}
			if fresh := slices.DeleteFunc(replayed, func(is bool) bool { return is }); len(fresh) != 1 {
				t.Errorf("%d waiters ran, want 1", len(fresh))
			}
			if first().err == nil {
				t.Error("the first call succeeded")
			}
			r.wantRuns(2)
		})
	}
}
