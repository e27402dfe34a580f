package redisstore_test

import (
	"context"
	"fmt"
	"log"

	"github.com/redis/rueidis"

	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/dedupe/redisstore"
	"github.com/grpcguard/grpcguard/internal/testkit/testserver"
)

// A retry that lands on another replica gets the first one's result.
func Example() {
	redis, err := testserver.StartRedis() // Stands for your own server.
	if err != nil {
		log.Panic(err)
	}
	defer redis.Close()

	ctx := context.Background()
	serve := func(replica string) {
		client, err := rueidis.NewClient(rueidis.MustParseURL(redis.URL()))
		if err != nil {
			log.Panic(err)
		}
		defer client.Close()
		store, err := redisstore.Open(ctx, client, redisstore.Config{})
		if err != nil {
			log.Panic(err)
		}
		defer store.Close()
		d, err := dedupe.New(store, dedupe.Config{})
		if err != nil {
			log.Panic(err)
		}
		defer d.Close()

		got, err := dedupe.Do(ctx, d, dedupe.Call[string]{Key: dedupe.Key{Name: "order-17"}, Codec: dedupe.Raw[string]{}},
			func(context.Context) (string, error) { return "charged by " + replica, nil })
		fmt.Println(got.Value, err)
	}
	serve("replica 1")
	serve("replica 2")
	// Output:
	// charged by replica 1 <nil>
	// charged by replica 1 <nil>
}
