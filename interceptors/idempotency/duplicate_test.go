package idempotency_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/interceptors/idempotency"
	"github.com/grpcguard/grpcguard/internal/refusal"
)

func TestConcurrentDuplicatesShareOneRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, &rig{work: takes(100 * time.Millisecond)})
		responses := make(chan response)
		for range 8 {
			go func() { responses <- r.call(order) }()
		}
		replays := 0
		for range 8 {
			got := <-responses
			got.want(1, got.replayed())
			if got.replayed() {
				replays++
			}
		}
		if r.wantRuns(1); replays != 7 {
			t.Errorf("%d replies are marked as replays, want 7", replays)
		}
	})
}

func TestDifferentKeysRunInParallel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, &rig{work: takes(100 * time.Millisecond)})
		var calls []func() response
		for i := range 4 {
			calls = append(calls, r.begin(request{header: key(fmt.Sprint(i))}))
		}
		for i, wait := range calls {
			got := wait()
			got.wantFresh(int64(i + 1))
			got.wantTook(100 * time.Millisecond)
		}
	})
}

func TestDuplicateOnAnotherReplicaWaitsPastTheLease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := idempotency.Config{Dedupe: dedupe.Config{Lease: time.Second}}
		a := start(t, &rig{cfg: cfg, work: takes(5 * time.Second)})
		b := start(t, &rig{cfg: cfg, store: a.store.Replica()})
		first := a.begin(order)
		a.wantState(dedupe.StateRunning)
		b.call(order).wantReplay(1)
		first().wantFresh(1)
		b.wantRuns(0)
	})
}

func TestWaitForAHungHandlerIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, &rig{cfg: idempotency.Config{Dedupe: dedupe.Config{MaxWaiters: 1}}, work: takes(25 * time.Second)})
		first := r.begin(order)

		impatient := r.call(order.within(time.Second))
		// At its deadline, the server's answer races with the client's own timer.
		if code := status.Code(impatient.err); code != codes.DeadlineExceeded && code != codes.Aborted {
			t.Errorf("got %v at the deadline", impatient.err)
		}
		impatient.wantTook(time.Second)
		synctest.Wait()

		waiter := r.begin(order)
		oneTooMany := r.call(order)
		oneTooMany.wantRefusal(refusal.KeyInProgress)
		oneTooMany.wantTook(0)

		patient := waiter()
		patient.wantRefusal(refusal.KeyInProgress)
		patient.wantTook(10 * time.Second)
		first().wantFresh(1)
		r.wantRuns(1)
	})
}

func TestRetryJoinsARunWhoseClientLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, &rig{work: func(ctx context.Context, _ int64) error {
			time.Sleep(time.Second)
			if len(metadata.ValueFromIncomingContext(ctx, "account")) == 0 {
				t.Error("the handler's context lost its values")
			}
			return ctx.Err()
		}})
		r.call(order.within(100 * time.Millisecond)).wantCode(codes.DeadlineExceeded)
		retry := r.call(order)
		retry.wantReplay(1)
		retry.wantTook(900 * time.Millisecond)
	})
}

func TestHandlerHasItsOwnTimeLimit(t *testing.T) {
	for deadline, want := range map[time.Duration]time.Duration{
		time.Second: time.Minute, 2 * time.Minute: 2 * time.Minute, time.Hour: 10 * time.Minute,
	} {
		scene(t, deadline.String(), func(t *testing.T) {
			began, ended := time.Now(), make(chan time.Duration, 1)
			r := start(t, &rig{work: func(ctx context.Context, _ int64) error {
				<-ctx.Done()
				ended <- time.Since(began)
				return ctx.Err()
			}})
			r.call(order.within(deadline)).wantCode(codes.DeadlineExceeded)
			if got := <-ended; got != want {
				t.Errorf("the handler had %v, want %v", got, want)
			}
			r.call(order).wantRefusal(refusal.OutcomeUnknown)
		})
	}
}

func TestRecordLastsItsTTLFromCompletion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, &rig{cfg: idempotency.Config{Dedupe: dedupe.Config{TTL: time.Minute}}, work: takes(20 * time.Second)})
		r.call(order).wantFresh(1)
		time.Sleep(59 * time.Second)
		r.call(order).wantReplay(1)
		time.Sleep(2 * time.Second)
		r.wantState(dedupe.StateAbsent)
		r.call(order).wantFresh(2)
	})
}

func TestKeyBelongsToOneRequestInEveryState(t *testing.T) {
	for state, w := range map[dedupe.State]work{
		dedupe.StateRunning: takes(time.Second),
		dedupe.StateDone:    nil,
		dedupe.StateUnknown: fails(context.Canceled),
	} {
		scene(t, state.String(), func(t *testing.T) {
			r := start(t, &rig{work: w})
			first := r.begin(order)
			r.call(order.with(&message{Text: "another"})).wantRefusal(refusal.KeyReused)
			r.wantState(state)
			first()
			r.wantRuns(1)
		})
	}
}

func TestHandlerMayChangeItsRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, &rig{handler: func(_ context.Context, req *message) (*message, error) {
			req.Text, req.RequestId, req.Number = "USD", "", 1
			return req, nil
		}})
		charge := request{method: field, body: &message{Text: "usd", RequestId: "order-1"}}
		r.call(charge).wantFresh(1)
		r.call(charge).wantReplay(1)
		r.wantRuns(1)
	})
}
