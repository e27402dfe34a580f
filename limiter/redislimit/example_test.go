package redislimit_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/grpcguard/grpcguard/internal/testkit/testserver"
	"github.com/grpcguard/grpcguard/limiter"
	"github.com/grpcguard/grpcguard/limiter/redislimit"
)

func Example() {
	redis, err := testserver.StartRedis()
	if err != nil {
		log.Panic(err)
	}
	defer redis.Close()
	client, err := redis.Client() // In your program, rueidis.NewClient.
	if err != nil {
		log.Panic(err)
	}
	defer client.Close()

	shared, err := redislimit.New(client, redislimit.Config{Prefix: "payments:limit:", Timeout: 5 * time.Second})
	if err != nil {
		log.Panic(err)
	}
	defer shared.Close()

	hourly := []limiter.Rule{{Name: "hourly", Scope: limiter.PerCaller, Limit: limiter.Limit{Rate: 1.0 / 3600, Burst: 2}}}
	for replica := range 3 {
		rules, err := limiter.NewRules(hourly, limiter.RulesConfig{Store: shared})
		if err != nil {
			log.Panic(err)
		}
		verdict, err := rules.Take(context.Background(), limiter.Call{Caller: "alice"}, 1)
		fmt.Println("replica", replica, verdict.OK, err)
	}
	// Output:
	// replica 0 true <nil>
	// replica 1 true <nil>
	// replica 2 false <nil>
}
