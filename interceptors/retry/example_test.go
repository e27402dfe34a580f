package retry_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/grpcguard/grpcguard/backoff"
	paymentv1 "github.com/grpcguard/grpcguard/gen/payment/v1"
	"github.com/grpcguard/grpcguard/interceptors/retry"
)

// A charge to a server that is down is retried, and is known not to have run.
func Example() {
	retries, err := retry.New(retry.Config{
		Policy: backoff.Policy{MaxAttempts: 3, BaseDelay: time.Millisecond, Jitter: backoff.NoJitter},
		OnRetry: func(_ context.Context, e retry.Event) {
			fmt.Printf("attempt %d: %s; waiting %v\n", e.Attempt, e.Reason, e.Wait)
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	conn, err := grpc.NewClient("passthrough:///payments", append(retries.DialOptions(),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return nil, errors.New("down") }),
	)...)
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()

	req := &paymentv1.ChargeRequest{AmountMinor: 1250, Currency: "USD", Card: "tok_visa"}
	_, err = paymentv1.NewPaymentServiceClient(conn).Charge(context.Background(), req, retry.WithKey("order-42"))
	if failed, ok := errors.AsType[*retry.Error](err); ok {
		fmt.Println(status.Code(err), failed.Key, "may have run:", failed.MayHaveRun)
	}
	// Output:
	// attempt 1: Unavailable; waiting 1ms
	// attempt 2: Unavailable; waiting 2ms
	// Unavailable order-42 may have run: false
}
