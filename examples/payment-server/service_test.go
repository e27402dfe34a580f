package main

import (
	"context"
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/examples/internal/ledger"
	paymentv1 "github.com/grpcguard/grpcguard/gen/payment/v1"
	"github.com/grpcguard/grpcguard/internal/wire"
)

func TestRecoverTellsNotDoneFromCannotTell(t *testing.T) {
	l, err := ledger.Open(t.Context(), filepath.Join(t.TempDir(), "ledger.db"))
	if err != nil {
		t.Fatal(err)
	}
	d, err := dedupe.New(dedupe.NoRetention{}, dedupe.Config{})
	if err != nil {
		t.Fatal(err)
	}
	s, req := &service{ledger: l}, &paymentv1.ChargeRequest{AmountMinor: 1, Currency: "usd", Card: cardGood}
	call := dedupe.Call[string]{Key: dedupe.Key{Name: "k"}, Codec: dedupe.Raw[string]{}}
	_, err = dedupe.Do(t.Context(), d, call, func(ctx context.Context) (string, error) {
		if _, err := s.recoverCharge(ctx, req); !errors.Is(err, dedupe.ErrNotDone) {
			t.Errorf("before the charge: %v, want ErrNotDone", err)
		}
		charged, _ := s.Charge(ctx, req)
		if found, err := s.recoverCharge(ctx, req); err != nil || found.GetCharge().GetId() != charged.GetCharge().GetId() {
			t.Errorf("after the charge: %v, %v; want %v", found, err, charged)
		}
		closed := l.Close()
		if _, err := s.recoverCharge(ctx, req); err == nil || errors.Is(err, dedupe.ErrNotDone) {
			t.Errorf("with no ledger: %v, want another error", err)
		}
		return "", closed
	})
	if err := errors.Join(err, d.Close()); err != nil {
		t.Fatal(err)
	}
}

func TestOnlyAChargeInDoubtLeavesTheKeyUnknown(t *testing.T) {
	cause := errors.New("disk trouble")

	err := chargeFailed(t.Context(), cause)
	if _, marked := errors.AsType[*dedupe.MarkedError](err); marked || status.Code(err) != codes.Aborted || !wire.Read(status.Convert(err), nil).Hinted {
		t.Errorf("a plain failure gave %v, want Aborted with a hint and no mark", err)
	}
	doubt := chargeFailed(t.Context(), errors.Join(ledger.ErrInDoubt, cause))
	if mark, marked := errors.AsType[*dedupe.MarkedError](doubt); !marked || mark.Final {
		t.Errorf("a failure in doubt gave %v, want it marked unknown", doubt)
	}
	if strings.Contains(err.Error()+doubt.Error(), cause.Error()) {
		t.Error("the cause reaches the client")
	}
}
