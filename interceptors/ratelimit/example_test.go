package ratelimit_test

import (
	"fmt"
	"log"

	"google.golang.org/grpc"

	"github.com/grpcguard/grpcguard/interceptors/caller"
	"github.com/grpcguard/grpcguard/interceptors/ratelimit"
	"github.com/grpcguard/grpcguard/limiter"
)

func Example() {
	limits, err := ratelimit.New(caller.FromCertificate(), ratelimit.Config{
		PerCaller: limiter.Limit{Rate: 100, Burst: 200},
		Overall:   limiter.Limit{Rate: 5000, Burst: 5000},
	})
	if err != nil {
		log.Fatal(err)
	}
	server := grpc.NewServer(
		grpc.ChainUnaryInterceptor(limits.UnaryServerInterceptor()),
		grpc.ChainStreamInterceptor(limits.StreamServerInterceptor()),
	)
	defer server.Stop()
	// Output:
}

func ExampleNew_halfSetLimit() {
	_, err := ratelimit.New(caller.SingleTenant(), ratelimit.Config{PerCaller: limiter.Limit{Burst: 200}})
	fmt.Println(err)
	// Output: ratelimit: PerCaller: Limit.Rate must be from one a day (1.0/86400) to 1e9 a second, not 0
}
