package dedupetest_test

import (
	"errors"
	"testing"

	"go.uber.org/goleak"

	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/dedupe/dedupetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var order = dedupe.Key{Caller: "acme", Method: "/payment.v1.PaymentService/Charge", Name: "order-1"}

func TestContextIsThatOfAKeyedCall(t *testing.T) {
	ctx := dedupetest.Context(t, order)
	if derived, err := dedupe.DerivedKey(ctx, "charge"); err != nil || derived != "cd721a36-fa5b-4ffe-8cdd-4b8b139c6c40" {
		t.Errorf("derived %q, %v", derived, err)
	}
	if err := dedupe.CheckLease(ctx); err != nil {
		t.Error(err)
	}
}

func TestLostLeaseContextIsLiveButFenced(t *testing.T) {
	ctx := dedupetest.LostLeaseContext(t, order)
	if err := dedupe.CheckLease(ctx); !errors.Is(err, dedupe.ErrNotOwner) || ctx.Err() != nil {
		t.Errorf("CheckLease gave %v, and the context %v", err, ctx.Err())
	}
}
