package idempotency_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/interceptors/idempotency"
	"github.com/grpcguard/grpcguard/interceptors/method"
	"github.com/grpcguard/grpcguard/internal/grpctest/testpb"
	"github.com/grpcguard/grpcguard/internal/wire"
)

var errDeclined = status.Error(codes.FailedPrecondition, "the card was declined")

func TestHowAHandlerEndsDecidesItsKey(t *testing.T) {
	const never, ifStrict, always = 0, 1, 2
	failsWith := func(code codes.Code) work { return fails(status.Error(code, "failed")) }
	endings := map[string]struct {
		work    work
		code    codes.Code
		unknown int
	}{
		"a declined card":   {fails(errDeclined), codes.FailedPrecondition, never},
		"Aborted":           {failsWith(codes.Aborted), codes.Aborted, never},
		"a nested refusal":  {fails(fmt.Errorf("step: %w", dedupe.ErrKeyReused)), codes.Unknown, ifStrict},
		"a plain error":     {fails(errors.New("failed")), codes.Unknown, ifStrict},
		"Unavailable":       {failsWith(codes.Unavailable), codes.Unavailable, ifStrict},
		"Internal":          {failsWith(codes.Internal), codes.Internal, ifStrict},
		"DataLoss":          {failsWith(codes.DataLoss), codes.DataLoss, ifStrict},
		"a panic":           {func(context.Context, int64) error { panic("secret") }, codes.Internal, ifStrict},
		"DeadlineExceeded":  {failsWith(codes.DeadlineExceeded), codes.DeadlineExceeded, always},
		"Canceled":          {failsWith(codes.Canceled), codes.Canceled, always},
		"a wrapped timeout": {fails(fmt.Errorf("query: %w", context.DeadlineExceeded)), codes.DeadlineExceeded, always},
		"marked unknown":    {fails(dedupe.Unknown(errDeclined)), codes.FailedPrecondition, always},
	}
	for mode, cfg := range map[string]idempotency.Config{
		"plain":   {},
		"strict":  {Methods: method.Specs{required: {Strict: true}}},
		"Recover": recovering(func(context.Context, *message) (*message, error) { return nil, errors.New("cannot tell") }),
	} {
		for name, ending := range endings {
			scene(t, mode+"/"+name, func(t *testing.T) {
				r := start(t, &rig{cfg: cfg, work: firstRun(ending.work)})
				first := r.call(order)
				first.wantCode(ending.code)
				if advice := wire.Read(status.Convert(first.err), first.trailer); advice.Refused || advice.Stop != (name == "a panic") {
					t.Errorf("the handler's error came with %+v", advice)
				}
				if ending.unknown == always || ending.unknown == ifStrict && mode != "plain" {
					r.call(order).wantRefusal(wire.OutcomeUnknown)
					r.wantRuns(1)
				} else {
					r.call(order).wantFresh(2)
				}
			})
		}
	}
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
			r := start(t, &rig{work: func(_ context.Context, run int64) error {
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
