package backoff_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/grpcguard/grpcguard/backoff"
)

func ExampleDo() {
	retrier, err := backoff.New(backoff.Config{
		Policy: backoff.Policy{BaseDelay: time.Millisecond, Jitter: backoff.NoJitter},
		OnRetry: func(_ context.Context, e backoff.Event) {
			fmt.Printf("attempt %d: %v; waiting %v\n", e.Attempt, e.Err, e.Wait)
		},
	})
	if err != nil {
		log.Fatal(err)
	}

	rate, err := backoff.Do(context.Background(), retrier, func(_ context.Context, attempt int) (float64, error) {
		if attempt < 3 {
			return 0, backoff.Transient(errors.New("the rates service is starting"))
		}
		return 1.08, nil
	})
	fmt.Println(rate, err)
	// Output:
	// attempt 1: the rates service is starting; waiting 1ms
	// attempt 2: the rates service is starting; waiting 2ms
	// 1.08 <nil>
}

func ExamplePolicy_Delay() {
	policy := backoff.Policy{BaseDelay: 100 * time.Millisecond, MaxDelay: time.Second, Jitter: backoff.NoJitter}
	fmt.Println(policy.Delay(1), policy.Delay(2), policy.Delay(4), policy.Delay(50))
	// Output: 100ms 200ms 800ms 1s
}
