package main

import (
	"context"
	"strings"

	"github.com/bojanz/currency"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/examples/internal/ledger"
	paymentv1 "github.com/grpcguard/grpcguard/gen/payment/v1"
)

const (
	cardGood     = "tok_visa"
	cardDeclined = "tok_declined"
	// cardChargeThenFail makes the processor take the money and then answer with an error.
	cardChargeThenFail = "tok_charge_then_fail"

	maxAmountMinor     = 999_999_999_999
	maxLabels          = 16
	maxLabelNameBytes  = 64
	maxLabelValueBytes = 256
)

// paymentOf turns a request into an order for the ledger. Its reference is the same in
// every run under one idempotency key, which is how recoverCharge finds the charge.
func paymentOf(ctx context.Context, req *paymentv1.ChargeRequest) (ledger.Payment, error) {
	reference, err := dedupe.DerivedKey(ctx, "charge")
	return ledger.Payment{
		Account:     accountOf(ctx),
		Reference:   reference,
		Card:        strings.TrimSpace(req.GetCard()),
		AmountMinor: req.GetAmountMinor(),
		Currency:    strings.ToUpper(strings.TrimSpace(req.GetCurrency())),
		Labels:      req.GetLabels(),
	}, err
}

// checkPayment refuses what the processor would. Its errors are rejections, which free the key, so
// it must come before the charge. They are logged, so they quote no input.
func checkPayment(p ledger.Payment) error {
	switch {
	case p.AmountMinor < 1 || p.AmountMinor > maxAmountMinor:
		return status.Errorf(codes.InvalidArgument, "amount_minor must be from 1 to %d", int64(maxAmountMinor))
	case p.Currency == "" || !currency.IsValid(p.Currency):
		return status.Error(codes.InvalidArgument, "currency must be an ISO 4217 code in current use, such as USD")
	case p.Card != cardGood && p.Card != cardDeclined && p.Card != cardChargeThenFail:
		return status.Error(codes.InvalidArgument, "card is not a known token: payment.proto lists them")
	case len(p.Labels) > maxLabels:
		return status.Errorf(codes.InvalidArgument, "labels may have at most %d entries", maxLabels)
	}
	for name, value := range p.Labels {
		if name == "" || len(name) > maxLabelNameBytes || len(value) > maxLabelValueBytes {
			return status.Errorf(codes.InvalidArgument, "labels need names of 1 to %d bytes and values of at most %d", maxLabelNameBytes, maxLabelValueBytes)
		}
	}
	if p.Card == cardDeclined {
		return status.Error(codes.FailedPrecondition, "the card was declined")
	}
	return nil
}
