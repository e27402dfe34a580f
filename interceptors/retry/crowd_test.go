package retry_test

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/metadata"

	"github.com/grpcguard/grpcguard/backoff"
	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/interceptors/retry"
	"github.com/grpcguard/grpcguard/internal/refusal"
	"github.com/grpcguard/grpcguard/internal/testkit/grpctest"
	"github.com/grpcguard/grpcguard/internal/wire"
	"github.com/grpcguard/grpcguard/limiter"
)

// crowd makes keyed calls all at once, checks that each gets its own text back,
// and returns the attempts that they took.
func crowd(t *testing.T, calls int, cfg retry.Config, handler grpctest.Handler) int {
	t.Helper()
	var attempts atomic.Int64
	client := grpctest.Start(t, grpctest.Service{Unary: func(ctx context.Context, req *message) (*message, error) {
		attempts.Add(1)
		return handler(ctx, req)
	}}).Client(newInterceptor(t, cfg).DialOptions()...)
	var wg sync.WaitGroup
	for i := range calls {
		wg.Go(func() {
			text := strconv.Itoa(i)
			if reply, err := client.Required(t.Context(), &message{Text: text}); err != nil || reply.GetText() != text {
				t.Errorf("call %d: got %v, %v", i, reply, err)
			}
		})
	}
	wg.Wait()
	return int(attempts.Load())
}

func TestRateLimitedCrowdComesBackInTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bucket, err := limiter.NewBucket(limiter.Limit{Rate: 100, Burst: 10})
		if err != nil {
			t.Fatal(err)
		}
		start := time.Now()
		attempts := crowd(t, 500, retry.Config{}, func(ctx context.Context, req *message) (*message, error) {
			decision, err := bucket.Take(ctx, 1)
			if err != nil || decision.OK {
				return req, err
			}
			return nil, wire.Refuse(ctx, refusal.Hint(refusal.RateLimited, "come back", decision.RetryAfter))
		})
		t.Logf("%d attempts in %v", attempts, time.Since(start))
		if attempts > 500*2.2 {
			t.Errorf("500 calls took %d attempts, want at most 2.2 each", attempts)
		}
	})
}

func TestAttemptsThatTimeOutJoinTheFirstRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, err := dedupe.NewMemoryStore(dedupe.MemoryConfig{})
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = store.Close() }()
		deduper, err := dedupe.New(store, dedupe.Config{})
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = deduper.Close() }()
		budget, err := backoff.NewBudget(backoff.BudgetConfig{Reserve: 1000})
		if err != nil {
			t.Fatal(err)
		}

		var charges atomic.Int64
		cfg := retry.Config{Policy: backoff.Policy{AttemptTimeout: 100 * ms}, Budget: budget}
		attempts := crowd(t, 200, cfg, func(ctx context.Context, req *message) (*message, error) {
			call := dedupe.Call[string]{
				Key:   dedupe.Key{Name: metadata.ValueFromIncomingContext(ctx, wire.KeyHeader)[0]},
				Codec: dedupe.Raw[string]{},
			}
			result, err := dedupe.Do(ctx, deduper, call, func(context.Context) (string, error) {
				charges.Add(1)
				time.Sleep(300 * ms)
				return req.GetText(), nil
			})
			return &message{Text: result.Value}, err
		})
		if charges.Load() != 200 || attempts < 400 {
			t.Errorf("200 calls made %d charges in %d attempts, want 200 in at least 400", charges.Load(), attempts)
		}
	})
}
