package idempotency_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/interceptors/idempotency"
	"github.com/grpcguard/grpcguard/interceptors/method"
	"github.com/grpcguard/grpcguard/internal/refusal"
	"github.com/grpcguard/grpcguard/internal/testkit/grpctest"
	"github.com/grpcguard/grpcguard/internal/wire"
)

func recovering(fn grpctest.Handler) idempotency.Config {
	return idempotency.Config{Recover: idempotency.Recoveries{required: idempotency.Recover(fn)}}
}

// startUnknown returns a rig on which order has an unknown outcome. Its Recovery
// takes a second, changes its request, sets metadata and then gives answer.
func startUnknown(t *testing.T, answer func() (*message, error)) (r *rig, lookups *atomic.Int64) {
	lookups = new(atomic.Int64)
	r = start(t, &rig{work: firstRun(fails(context.DeadlineExceeded)), cfg: recovering(func(ctx context.Context, req *message) (*message, error) {
		time.Sleep(time.Second)
		req.Data = []byte("changed")
		if err := setMetadata(ctx, lookups.Add(1)); err != nil {
			t.Error(err)
		}
		return answer()
	})})
	r.call(order).wantCode(codes.DeadlineExceeded)
	r.wantState(dedupe.StateUnknown)
	return r, lookups
}

func TestRecoverFindsTheWorkDone(t *testing.T) {
	for name, err := range map[string]error{"with a reply": nil, "with a final error": errDeclined} {
		scene(t, name, func(t *testing.T) {
			r, lookups := startUnknown(t, func() (*message, error) { return &message{Number: 77}, dedupe.Final(err) })
			first, waiter := r.begin(order), r.begin(order)
			for _, got := range []response{first(), waiter(), r.call(order)} {
				if !errors.Is(got.err, err) || !got.replayed() || err == nil && got.reply.GetNumber() != 77 {
					t.Errorf("got %v and %v, replayed %t", got.reply, got.err, got.replayed())
				}
				got.wantMetadata()
			}
			if r.wantRuns(1); lookups.Load() != 1 {
				t.Errorf("Recover ran %d times, want 1", lookups.Load())
			}
		})
	}
}

func TestRecoverFindsTheWorkNotDone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, _ := startUnknown(t, func() (*message, error) { return nil, fmt.Errorf("no such charge: %w", dedupe.ErrNotDone) })
		for _, replayed := range []bool{false, true} {
			got := r.call(order)
			if got.want(2, replayed); len(got.reply.GetData()) > 0 {
				t.Error("the handler saw what Recover did to the request")
			}
			wantValues(t, got.header, "receipt")
			wantValues(t, got.trailer, "fee")
		}
	})
}

func TestRecoverCannotTell(t *testing.T) {
	for name, err := range map[string]error{
		"an error":            errors.New("secret ledger is down"),
		"a status":            errDeclined,
		"a nested refusal":    dedupe.ErrInProgress,
		"no reply, nor error": nil,
	} {
		scene(t, name, func(t *testing.T) {
			r, lookups := startUnknown(t, func() (*message, error) { return nil, err })
			r.call(order).wantRefusal(refusal.OutcomeUnknown)
			r.call(order).wantRefusal(refusal.OutcomeUnknown)
			if r.wantRuns(1); lookups.Load() != 2 {
				t.Errorf("Recover ran %d times, want once for each call", lookups.Load())
			}
		})
	}
}

func TestPanicInRecoverLeavesTheKeyUnknown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, _ := startUnknown(t, func() (*message, error) { panic("secret") })
		got := r.call(order)
		got.wantCode(codes.Internal)
		wantValues(t, got.trailer, wire.PushbackTrailer, "-1")
		r.wantState(dedupe.StateUnknown)
	})
}

func TestRerunSendsTheSameDerivedKeyDownstream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bank := start(t, &rig{})
		r := start(t, &rig{
			cfg: idempotency.Config{Methods: method.Specs{required: {RerunSafe: true}}},
			work: func(ctx context.Context, run int64) error {
				derived, err := dedupe.DerivedKey(ctx, "capture")
				if err != nil {
					return err
				}
				if err := bank.call(request{header: key(derived)}).err; err != nil || run > 1 {
					return err
				}
				return context.DeadlineExceeded
			},
		})
		r.call(order).wantCode(codes.DeadlineExceeded)
		r.call(order).wantFresh(2)
		r.call(order).wantReplay(2)
		bank.wantRuns(1)

		r.call(request{account: "bob", header: order.header}).wantFresh(3)
		bank.wantRuns(2)
	})
}

func TestOperatorListsAndForgetsAnUnknownKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, &rig{work: firstRun(fails(context.Canceled))})
		r.call(order).wantCode(codes.Canceled)
		for unknown, err := range r.guard.Deduper().ListUnknown(t.Context()) {
			if err := errors.Join(err, r.guard.Deduper().Forget(t.Context(), unknown.Key)); err != nil {
				t.Fatal(err)
			}
		}
		r.call(order).wantFresh(2)
	})
}
