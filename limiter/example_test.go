package limiter_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/grpcguard/grpcguard/limiter"
)

func ExampleBucket_AllowAt() {
	bucket, err := limiter.NewBucket(limiter.Limit{Rate: 1, Burst: 2})
	if err != nil {
		log.Fatal(err)
	}
	for _, at := range []time.Duration{0, 0, 0, time.Second} {
		ok, _ := bucket.AllowAt(at, 1)
		fmt.Println(at, ok)
	}
	// Output:
	// 0s true
	// 0s true
	// 0s false
	// 1s true
}

func ExampleKeyed() {
	perHour, err := limiter.NewKeyed(limiter.Limit{Rate: 1.0 / 3600, Burst: 1}, limiter.KeyedConfig{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(perHour.Allow("alice"), perHour.Allow("alice"), perHour.Allow("bob"))
	// Output: true false true
}

func ExampleRules() {
	rules, err := limiter.NewRules([]limiter.Rule{
		{Name: "account", Scope: limiter.PerCaller, Limit: limiter.Limit{Rate: 100, Burst: 200}},
		{Name: "exports", Scope: limiter.PerCaller, Limit: limiter.Limit{Rate: 1.0 / 3600, Burst: 1}, Methods: []string{"export"}},
	}, limiter.RulesConfig{})
	if err != nil {
		log.Fatal(err)
	}
	for _, method := range []string{"export", "export", "read"} {
		verdict, _ := rules.Take(context.Background(), limiter.Call{Caller: "alice", Method: method}, 1)
		fmt.Printf("%s: %v %q %v\n", method, verdict.OK, verdict.Rule, verdict.RetryAfter.Round(time.Hour))
	}
	// Output:
	// export: true "" 0s
	// export: false "exports" 1h0m0s
	// read: true "" 0s
}

func ExampleConcurrency() {
	workers, err := limiter.NewConcurrency(1, limiter.ConcurrencyConfig{MaxQueue: -1})
	if err != nil {
		log.Fatal(err)
	}
	permit, err := workers.Acquire(context.Background(), 1)
	if err != nil {
		log.Fatal(err)
	}
	defer permit.Release(limiter.Ran)

	_, err = workers.Acquire(context.Background(), 1)
	_, shed := errors.AsType[*limiter.OverloadedError](err)
	fmt.Println("shed:", shed)
	// Output: shed: true
}
