package main

import (
	"errors"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/dedupe/dedupetest"
	"github.com/grpcguard/grpcguard/examples/internal/ledger"
	paymentv1 "github.com/grpcguard/grpcguard/gen/payment/v1"
)

func TestRecoverTellsNotDoneFromCannotTell(t *testing.T) {
	l, err := ledger.Open(t.Context(), filepath.Join(t.TempDir(), "ledger.db"))
	if err != nil {
		t.Fatal(err)
	}
	s, req := &service{ledger: l}, &paymentv1.ChargeRequest{AmountMinor: 1, Currency: "usd", Card: cardGood}
	ctx := dedupetest.Context(t, dedupe.Key{Name: "k"})
	if _, err := s.recoverCharge(ctx, req); !errors.Is(err, dedupe.ErrNotDone) {
		t.Errorf("before the charge: %v, want ErrNotDone", err)
	}
	charged, _ := s.Charge(ctx, req)
	if found, err := s.recoverCharge(ctx, req); err != nil || found.GetCharge().GetId() != charged.GetCharge().GetId() {
		t.Errorf("after the charge: %v, %v; want %v", found, err, charged)
	}
	if err := l.Close(); err != nil {
		t.Fatal(err)
	}
	if _, err := s.recoverCharge(ctx, req); err == nil || errors.Is(err, dedupe.ErrNotDone) {
		t.Errorf("with no ledger: %v, want another error", err)
	}
}

func TestOnlyAChargeInDoubtLeavesTheKeyUnknown(t *testing.T) {
	cause := errors.New("disk trouble")

	err := chargeFailed(t.Context(), cause)
	markedNotDone := reflect.DeepEqual(err, dedupe.NotDone(errors.Unwrap(err)))
	if !markedNotDone || status.Code(err) != codes.Aborted || !hasRetryDelay(err) {
		t.Errorf("a plain failure gave %v, want Aborted with a hint that is marked NotDone", err)
	}
	doubt := chargeFailed(t.Context(), errors.Join(ledger.ErrInDoubt, cause))
	if errors.Unwrap(doubt) != nil || status.Code(doubt) != codes.Unavailable { // Every mark wraps its error.
		t.Errorf("a failure in doubt gave %v, want Unavailable with no mark", doubt)
	}
	if strings.Contains(err.Error()+doubt.Error(), cause.Error()) {
		t.Error("the cause reaches the client")
	}
}

func hasRetryDelay(err error) bool {
	return slices.ContainsFunc(status.Convert(err).Details(), func(detail any) bool {
		info, ok := detail.(*errdetails.RetryInfo)
		return ok && info.GetRetryDelay().AsDuration() > 0
	})
}
