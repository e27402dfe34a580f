package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/google/uuid"

	paymentv1 "github.com/grpcguard/grpcguard/gen/payment/v1"
)

// newRequest returns the charge that the commands make unless told otherwise.
func newRequest() *paymentv1.ChargeRequest {
	return &paymentv1.ChargeRequest{AmountMinor: 1000, Currency: "USD", Card: "tok_visa", Labels: map[string]string{}}
}

func runCharge(ctx context.Context, args []string) error {
	flags, o := newFlags("charge")
	req, key := newRequest(), uuid.NewString()
	flags.Func("key", "the idempotency `key`; repeat it to repeat a charge safely (default a random one)", func(s string) error {
		key = s
		return nil
	})
	flags.Func("amount", "the amount in the currency's smallest `units`, such as cents (default 1000)", func(s string) (err error) {
		// An Int64Var would read 0100 as octal.
		if req.AmountMinor, err = strconv.ParseInt(strings.TrimSpace(s), 10, 64); err != nil {
			return errors.New("want a whole number of the currency's smallest unit, such as 1050 for 10.50 USD")
		}
		return nil
	})
	flags.StringVar(&req.Currency, "currency", req.Currency, "an ISO 4217 `code`")
	flags.StringVar(&req.Card, "card", req.Card, "the card's `token`: tok_visa, tok_declined or tok_charge_then_fail")
	flags.Func("label", "a note, as `name=value`; may be repeated", func(s string) error {
		name, value, ok := strings.Cut(s, "=")
		if !ok {
			return errors.New("want name=value")
		}
		req.Labels[strings.TrimSpace(name)] = strings.TrimSpace(value)
		return nil
	})
	if _, err := parse(flags, args, 0); err != nil {
		return err
	}
	// A key is tied to its exact request, so "usd" and "USD" must be sent alike.
	req.Currency, req.Card = strings.ToUpper(strings.TrimSpace(req.Currency)), strings.TrimSpace(req.Card)

	c, err := dial(ctx, *o, printRetry)
	if err != nil {
		return chargeFailed(key, err)
	}
	defer c.conn.Close()
	charge, replayed, err := c.charge(ctx, key, req)
	if err != nil {
		return chargeFailed(key, err)
	}
	outcome := "charged"
	if replayed {
		outcome = "charged earlier under this key; this is the same charge"
	}
	fmt.Printf("%s\nkey:     %q\noutcome: %s\n", describeCharge(charge), key, outcome)
	return nil
}

func chargeFailed(key string, err error) error {
	outcome := "this call charged nothing"
	switch {
	case reasonOf(err) == "KEY_REUSED": // Repeating the command would only be refused again.
		outcome = "another request has this key, and MAY have been charged; look for it with list before you use a new key"
	case mayHaveCharged(err):
		outcome = fmt.Sprintf("the card MAY have been charged; to settle it safely, repeat the command with -key %q", key)
	}
	return fmt.Errorf("%w\nkey:     %q\noutcome: %s", explain(err), key, outcome)
}
