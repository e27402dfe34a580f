package interceptors_test

import (
	"context"
	"fmt"
	"log"
	"net"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/test/bufconn"

	"github.com/grpcguard/grpcguard/dedupe"
	paymentv1 "github.com/grpcguard/grpcguard/gen/payment/v1"
	"github.com/grpcguard/grpcguard/interceptors"
	"github.com/grpcguard/grpcguard/interceptors/caller"
	"github.com/grpcguard/grpcguard/interceptors/retry"
	"github.com/grpcguard/grpcguard/limiter"
)

// payments makes a new charge each time that it is called.
type payments struct {
	paymentv1.UnimplementedPaymentServiceServer
	charges atomic.Int64
}

func (p *payments) Charge(context.Context, *paymentv1.ChargeRequest) (*paymentv1.ChargeResponse, error) {
	return &paymentv1.ChargeResponse{Charge: &paymentv1.Charge{Id: fmt.Sprint("ch_", p.charges.Add(1))}}, nil
}

// An order that is sent twice is charged once, and the client waits out the rate limit.
func Example() {
	store, err := dedupe.NewMemoryStore(dedupe.MemoryConfig{})
	if err != nil {
		log.Fatal(err)
	}
	guard, err := interceptors.NewServer(store, caller.SingleTenant(), interceptors.ServerConfig{
		PerCaller: limiter.Limit{Rate: 100, Burst: 1},
	})
	if err != nil {
		log.Fatal(err)
	}
	server, listener := grpc.NewServer(guard.Options()...), bufconn.Listen(1<<16)
	paymentv1.RegisterPaymentServiceServer(server, &payments{})
	go func() { _ = server.Serve(listener) }()

	retries, err := interceptors.DialOptions(interceptors.ClientConfig{})
	if err != nil {
		log.Fatal(err)
	}
	conn, err := grpc.NewClient("passthrough:///payments", append(retries,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }),
	)...)
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()
	defer guard.Close()
	defer server.GracefulStop()
	defer conn.Close()

	client := paymentv1.NewPaymentServiceClient(conn)
	for _, order := range []string{"order-1", "order-1", "order-2"} {
		var header metadata.MD
		reply, err := client.Charge(context.Background(), &paymentv1.ChargeRequest{AmountMinor: 1250}, retry.WithKey(order), grpc.Header(&header))
		fmt.Println(order, reply.GetCharge().GetId(), header.Get("idempotency-replayed"), err)
	}
	// Output:
	// order-1 ch_1 [] <nil>
	// order-1 ch_1 [true] <nil>
	// order-2 ch_2 [] <nil>
}
