package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"google.golang.org/grpc"
	grpcbackoff "google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/grpcguard/grpcguard/backoff"
	paymentv1 "github.com/grpcguard/grpcguard/gen/payment/v1"
	"github.com/grpcguard/grpcguard/interceptors"
	"github.com/grpcguard/grpcguard/interceptors/retry"
)

// connectTimeout is how long a command waits for a server that it has not yet seen.
const connectTimeout = 3 * time.Second

// reconnect finds a restarted server sooner than grpc-go's default, which waits from 1 s to 2 minutes.
var reconnect = grpc.ConnectParams{
	Backoff:           grpcbackoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second},
	MinConnectTimeout: 20 * time.Second,
}

type client struct {
	options
	conn     *grpc.ClientConn
	payments paymentv1.PaymentServiceClient
}

// dial returns a client of a server that has answered.
func dial(ctx context.Context, o options, onRetry func(context.Context, retry.Event)) (*client, error) {
	if err := o.check(); err != nil {
		return nil, err
	}
	budget, err := backoff.NewBudget(backoff.BudgetConfig{Reserve: o.retryBudget})
	if err != nil {
		return nil, err
	}

	// The guard. Charge is keyed in payment.proto, so all its attempts carry one idempotency key.
	guard, err := interceptors.DialOptions(interceptors.ClientConfig{
		Policy:  backoff.Policy{MaxAttempts: o.attempts, AttemptTimeout: o.attemptTimeout, MaxElapsed: o.timeout},
		Budget:  budget,
		OnRetry: onRetry,
	})
	if err != nil {
		return nil, err
	}
	conn, err := grpc.NewClient(o.addr, append(guard,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		// While the server restarts, an attempt waits for it instead of being spent.
		grpc.WithDefaultCallOptions(grpc.WaitForReady(true)),
		grpc.WithConnectParams(reconnect),
	)...)
	if err != nil {
		return nil, fmt.Errorf("-addr: %w", err)
	}

	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	once := retry.WithPolicy(backoff.Policy{MaxAttempts: 1})
	if _, err := healthv1.NewHealthClient(conn).Check(ctx, &healthv1.HealthCheckRequest{}, once); err != nil {
		conn.Close()
		return nil, fmt.Errorf("no server answers at %s: start payment-server, or set -addr (%s)", o.addr, status.Convert(err).Message())
	}
	return &client{options: o, conn: conn, payments: paymentv1.NewPaymentServiceClient(conn)}, nil
}

// callContext gives a call its API key and its time limit.
func (c *client) callContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+c.apiKey), c.timeout)
}

// charge makes one charge under key. It is replayed if an earlier attempt or call took the money.
func (c *client) charge(ctx context.Context, key string, req *paymentv1.ChargeRequest) (charge *paymentv1.Charge, replayed bool, err error) {
	ctx, cancel := c.callContext(ctx)
	defer cancel()
	var header metadata.MD
	reply, err := c.payments.Charge(ctx, req, retry.WithKey(key), grpc.Header(&header))
	return reply.GetCharge(), retry.Replayed(header), err
}

func printRetry(_ context.Context, e retry.Event) { fmt.Fprintln(os.Stderr, describeRetry(e)) }

func describeRetry(e retry.Event) string {
	return fmt.Sprintf("attempt %d: %s, retrying in %v", e.Attempt, e.Reason, e.Wait.Round(time.Millisecond))
}
