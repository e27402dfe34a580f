package main

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	paymentv1 "github.com/grpcguard/grpcguard/gen/payment/v1"
)

// A stub counts its calls, and answers with empty replies.
type stub struct {
	paymentv1.UnimplementedPaymentServiceServer
	work  func(ctx context.Context, n int64) error // if set, runs in call n, counted from 1
	calls atomic.Int64
}

func (s *stub) run(ctx context.Context) error {
	n := s.calls.Add(1)
	if s.work == nil {
		return nil
	}
	return s.work(ctx, n)
}

func (s *stub) Charge(ctx context.Context, _ *paymentv1.ChargeRequest) (*paymentv1.ChargeResponse, error) {
	return &paymentv1.ChargeResponse{}, s.run(ctx)
}

func (s *stub) GetCharge(ctx context.Context, _ *paymentv1.GetChargeRequest) (*paymentv1.GetChargeResponse, error) {
	return &paymentv1.GetChargeResponse{}, s.run(ctx)
}

// ran fails unless the handler ran so many times.
func (s *stub) ran(want int) error {
	if got := s.calls.Load(); got != int64(want) {
		return fmt.Errorf("the handler ran %d times, not %d", got, want)
	}
	return nil
}

// read makes an empty call of a method with no side effects.
func read(ctx context.Context, client paymentv1.PaymentServiceClient) error {
	_, err := client.GetCharge(ctx, &paymentv1.GetChargeRequest{})
	return err
}

func withKey(ctx context.Context, key string) context.Context {
	return metadata.AppendToOutgoingContext(ctx, "idempotency-key", key)
}

// refusalIn returns the reason and the hint in an error's details.
func refusalIn(err error) (reason string, hint time.Duration) {
	for _, detail := range status.Convert(err).Details() {
		switch d := detail.(type) {
		case *errdetails.ErrorInfo:
			reason = d.GetReason()
		case *errdetails.RetryInfo:
			hint = d.GetRetryDelay().AsDuration()
		}
	}
	return reason, hint
}

// refusedFor fails unless err is a refusal for that reason, with a hint.
func refusedFor(want string, err error) error {
	if reason, hint := refusalIn(err); reason != want || hint <= 0 {
		return fmt.Errorf("want %s with a hint, got %v", want, status.Convert(err))
	}
	return nil
}

// atOnce starts n calls together, and returns each one's error.
func atOnce(n int, call func(ctx context.Context, i int) error) []error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	errs, start := make([]error, n), make(chan struct{})
	var calls sync.WaitGroup
	for i := range n {
		calls.Go(func() {
			<-start
			errs[i] = call(ctx, i)
		})
	}
	close(start)
	calls.Wait()
	return errs
}
