package backoff_test

import (
	"context"
	"fmt"
	"log"
	"testing"
	"testing/synctest"
	"time"

	"github.com/grpcguard/grpcguard/backoff"
)

func ExampleHedge() {
	retrier, err := backoff.New(backoff.Config{Policy: backoff.Policy{MaxAttempts: 2}})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(backoff.Hedge(context.Background(), retrier, backoff.Hedging{Delay: time.Millisecond},
		func(ctx context.Context, attempt int) (string, error) {
			if attempt == 1 { // This replica is stuck.
				<-ctx.Done()
				return "", ctx.Err()
			}
			return "from the second replica", nil
		}))
	// Output: from the second replica <nil>
}

func TestHedgePanicsOnTheCallersGoroutineOnceTheOthersEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		retrier, err := backoff.New(backoff.Config{})
		if err != nil {
			t.Fatal(err)
		}
		firstEnded := false
		defer func() {
			if got := recover(); got != "broken" || !firstEnded {
				t.Errorf("recovered %v; first attempt ended: %v", got, firstEnded)
			}
		}()
		_, _ = backoff.Hedge(t.Context(), retrier, backoff.Hedging{Delay: time.Second}, func(ctx context.Context, attempt int) (int, error) {
			if attempt > 1 {
				panic("broken")
			}
			<-ctx.Done()
			time.Sleep(time.Second)
			firstEnded = true
			return 0, ctx.Err()
		})
	})
}
