package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/bojanz/currency"

	paymentv1 "github.com/grpcguard/grpcguard/gen/payment/v1"
)

func runGet(ctx context.Context, args []string) error {
	flags, o := newFlags("get")
	ids, err := parse(flags, args, 1)
	if err != nil {
		return err
	}
	c, err := dial(ctx, *o, printRetry)
	if err != nil {
		return err
	}
	defer c.conn.Close()
	ctx, cancel := c.callContext(ctx)
	defer cancel()
	reply, err := c.payments.GetCharge(ctx, &paymentv1.GetChargeRequest{Id: ids[0]})
	if err != nil {
		return explain(err)
	}
	fmt.Println(describeCharge(reply.GetCharge()))
	return nil
}

func runList(ctx context.Context, args []string) error {
	flags, o := newFlags("list")
	if _, err := parse(flags, args, 0); err != nil {
		return err
	}
	c, err := dial(ctx, *o, printRetry)
	if err != nil {
		return err
	}
	defer c.conn.Close()
	return c.list(ctx, func(charge *paymentv1.Charge) { fmt.Println(describeCharge(charge)) })
}

// list visits each of the account's charges once: the guard retries a stream only before its first message.
func (c *client) list(ctx context.Context, visit func(*paymentv1.Charge)) error {
	ctx, cancel := c.callContext(ctx)
	defer cancel()
	stream, err := c.payments.ListCharges(ctx, &paymentv1.ListChargesRequest{})
	if err != nil {
		return explain(err)
	}
	for {
		reply, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return explain(err)
		}
		visit(reply.GetCharge())
	}
}

func describeCharge(c *paymentv1.Charge) string {
	amount := fmt.Sprintf("%d minor units of %s", c.GetAmountMinor(), c.GetCurrency())
	if known, err := currency.NewAmountFromInt64(c.GetAmountMinor(), c.GetCurrency()); err == nil {
		amount = known.String()
	}
	fields := []string{c.GetId(), amount, c.GetCreateTime().AsTime().Format(time.RFC3339)}
	for _, name := range slices.Sorted(maps.Keys(c.GetLabels())) {
		fields = append(fields, fmt.Sprintf("%q", name+"="+c.GetLabels()[name]))
	}
	return strings.Join(fields, "  ")
}
