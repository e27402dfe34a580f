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
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/grpcguard/grpcguard/backoff"
	paymentv1 "github.com/grpcguard/grpcguard/gen/payment/v1"
	"github.com/grpcguard/grpcguard/interceptors/retry"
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

// list visits each of the account's charges once. The retry interceptor lets streams
// pass, so package backoff retries this one, until its first message.
func (c *client) list(ctx context.Context, visit func(*paymentv1.Charge)) error {
	ctx, cancel := c.callContext(ctx)
	defer cancel()
	retrier, err := backoff.New(backoff.Config{
		Policy: backoff.Policy{MaxAttempts: c.attempts, MaxElapsed: c.timeout},
		OnRetry: func(ctx context.Context, e backoff.Event) {
			c.onRetry(ctx, retry.Event{Attempt: e.Attempt, Reason: reasonOf(e.Err), Err: e.Err, Wait: e.Wait})
		},
	})
	if err != nil {
		return err
	}
	var last error
	_, err = backoff.Do(ctx, retrier, func(ctx context.Context, _ int) (visited int, _ error) {
		if visited, last = c.listOnce(ctx, visit); visited > 0 {
			return visited, last
		}
		return 0, retryable(last)
	})
	if err != nil && last != nil {
		return explain(last)
	}
	return err
}

func (c *client) listOnce(ctx context.Context, visit func(*paymentv1.Charge)) (visited int, err error) {
	stream, err := c.payments.ListCharges(ctx, &paymentv1.ListChargesRequest{})
	if err != nil {
		return 0, err
	}
	for ; ; visited++ {
		reply, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return visited, nil
		} else if err != nil {
			return visited, err
		}
		visit(reply.GetCharge())
	}
}

// retryable marks the errors after which a read is worth another attempt.
func retryable(err error) error {
	for _, detail := range status.Convert(err).Details() {
		if hint, ok := detail.(*errdetails.RetryInfo); ok {
			return backoff.After(err, hint.GetRetryDelay().AsDuration())
		}
	}
	if status.Code(err) == codes.Unavailable {
		return backoff.Transient(err)
	}
	return err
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
