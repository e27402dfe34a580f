package concurrency_test

import (
	"fmt"
	"log"
	"time"

	"google.golang.org/grpc"

	"github.com/grpcguard/grpcguard/interceptors/concurrency"
)

func Example() {
	limit, err := concurrency.New(concurrency.Config{Adaptive: true})
	if err != nil {
		log.Fatal(err)
	}
	defer limit.Close()
	server := grpc.NewServer(
		grpc.ChainUnaryInterceptor(limit.UnaryServerInterceptor()),
		grpc.ChainStreamInterceptor(limit.StreamServerInterceptor()),
	)
	defer server.Stop()
	// Output:
}

func ExampleNew_queueWithoutALimit() {
	_, err := concurrency.New(concurrency.Config{MaxWait: time.Second})
	fmt.Println(err)
	// Output: concurrency: MaxQueue, MaxWait and Weights have no effect without MaxInFlight or Adaptive
}
