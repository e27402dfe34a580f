package idempotency_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/grpcguard/grpcguard/dedupe"
	paymentv1 "github.com/grpcguard/grpcguard/gen/payment/v1"
	"github.com/grpcguard/grpcguard/interceptors/caller"
	"github.com/grpcguard/grpcguard/interceptors/idempotency"
)

// charge passes one call through the interceptor, as a server made with
// grpc.ChainUnaryInterceptor(guard.UnaryServerInterceptor()) does.
func charge(guard *idempotency.Interceptor, key string, amount int64, handler grpc.UnaryHandler) {
	ctx := metadata.NewIncomingContext(context.Background(), metadata.Pairs("idempotency-key", key))
	info := &grpc.UnaryServerInfo{FullMethod: paymentv1.PaymentService_Charge_FullMethodName}
	reply, err := guard.UnaryServerInterceptor()(ctx, &paymentv1.ChargeRequest{AmountMinor: amount}, info, handler)
	if err != nil {
		fmt.Println(key, status.Code(err))
		return
	}
	fmt.Println(key, reply.(*paymentv1.ChargeResponse).GetCharge().GetId())
}

func Example() {
	store, err := dedupe.NewMemoryStore(dedupe.MemoryConfig{})
	if err != nil {
		log.Fatal(err)
	}
	guard, err := idempotency.New(store, caller.SingleTenant(), idempotency.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()
	defer guard.Close()

	charges := 0
	handler := func(context.Context, any) (any, error) {
		charges++
		return &paymentv1.ChargeResponse{Charge: &paymentv1.Charge{Id: fmt.Sprint("ch_", charges)}}, nil
	}
	charge(guard, "order-1", 1250, handler)
	charge(guard, "order-1", 1250, handler) // A duplicate.
	charge(guard, "order-1", 9900, handler) // Another request under the same key.
	charge(guard, "order-2", 1250, handler)
	// Output:
	// order-1 ch_1
	// order-1 ch_1
	// order-1 FailedPrecondition
	// order-2 ch_2
}

// The processor takes the money, but its answer times out. The retry finds the charge.
func ExampleRecover() {
	ledger := map[string]*paymentv1.Charge{} // By reference.
	findCharge := func(ctx context.Context, _ *paymentv1.ChargeRequest) (*paymentv1.ChargeResponse, error) {
		reference, err := dedupe.DerivedKey(ctx, "charge")
		if err != nil {
			return nil, err
		}
		if found, ok := ledger[reference]; ok {
			return &paymentv1.ChargeResponse{Charge: found}, nil
		}
		return nil, dedupe.ErrNotDone // Right only if the first run can no longer land: see dedupe.CheckLease.
	}

	store, err := dedupe.NewMemoryStore(dedupe.MemoryConfig{})
	if err != nil {
		log.Fatal(err)
	}
	guard, err := idempotency.New(store, caller.SingleTenant(), idempotency.Config{
		Dedupe:  dedupe.Config{Logger: slog.New(slog.DiscardHandler)},
		Recover: idempotency.Recoveries{paymentv1.PaymentService_Charge_FullMethodName: idempotency.Recover(findCharge)},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()
	defer guard.Close()

	handler := func(ctx context.Context, _ any) (any, error) {
		reference, err := dedupe.DerivedKey(ctx, "charge")
		if err != nil {
			return nil, err
		}
		ledger[reference] = &paymentv1.Charge{Id: "ch_1"}
		return nil, status.FromContextError(context.DeadlineExceeded).Err()
	}
	charge(guard, "order-1", 1250, handler)
	charge(guard, "order-1", 1250, handler)
	// Output:
	// order-1 DeadlineExceeded
	// order-1 ch_1
}
