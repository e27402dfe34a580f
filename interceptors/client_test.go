package interceptors_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/grpcguard/grpcguard/backoff"
	"github.com/grpcguard/grpcguard/interceptors"
	"github.com/grpcguard/grpcguard/interceptors/retry"
	"github.com/grpcguard/grpcguard/internal/testkit/grpctest"
	"github.com/grpcguard/grpcguard/internal/testkit/grpctest/testpb"
)

func clientPreset(t *testing.T, cfg interceptors.ClientConfig, extra ...grpc.DialOption) []grpc.DialOption {
	t.Helper()
	opts, err := interceptors.DialOptions(cfg)
	if err != nil {
		t.Fatal(err)
	}
	return append(opts, extra...)
}

func startUnavailable(t *testing.T, attempts *atomic.Int64) *grpctest.Server {
	return grpctest.Start(t, grpctest.Service{Unary: func(context.Context, *grpctest.Message) (*grpctest.Message, error) {
		attempts.Add(1)
		return nil, status.Error(codes.Unavailable, "down")
	}})
}

var grpcRetryPolicy = grpc.WithDefaultServiceConfig(`{"methodConfig": [{"name": [{}], "retryPolicy": {"maxAttempts": 3,
	"initialBackoff": "1s", "maxBackoff": "1s", "backoffMultiplier": 1, "retryableStatusCodes": ["UNAVAILABLE"]}}]}`)

func TestClientAttemptsDoNotMultiplyWithTheServiceConfig(t *testing.T) {
	for name, dial := range map[string]func(string, ...grpc.DialOption) (*grpc.ClientConn, error){
		"NewClient": grpc.NewClient,
		"Dial":      grpc.Dial, //nolint:staticcheck // The preset supports programs that still use it.
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var attempts atomic.Int64
				server := startUnavailable(t, &attempts)
				conn, err := dial(grpctest.Target, server.DialOptions(clientPreset(t, interceptors.ClientConfig{}, grpcRetryPolicy)...)...)
				if err != nil {
					t.Fatal(err)
				}
				defer conn.Close()
				_, err = testpb.NewTestClient(conn).Required(t.Context(), &grpctest.Message{})
				if status.Code(err) != codes.Unavailable || attempts.Load() != 5 {
					t.Errorf("got %v after %d attempts, want Unavailable after 5", err, attempts.Load())
				}
			})
		})
	}
}

func TestClientDoesNotRepeatAnUndeclaredWriteThatLostItsConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var runs atomic.Int64
		server := grpctest.Start(t, grpctest.Service{Unary: func(ctx context.Context, _ *grpctest.Message) (*grpctest.Message, error) {
			runs.Add(1)
			<-ctx.Done()
			return nil, ctx.Err()
		}})
		time.AfterFunc(time.Second, server.Cut)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		_, err := server.Client(clientPreset(t, interceptors.ClientConfig{}, grpcRetryPolicy)...).Undeclared(ctx, &grpctest.Message{})
		if failed, ok := errors.AsType[*retry.Error](err); !ok || !failed.InDoubt() || status.Code(err) != codes.Unavailable || runs.Load() != 1 {
			t.Errorf("got %v after %d runs, want Unavailable and in doubt after 1", err, runs.Load())
		}
	})
}

func TestClientAddsLittleLoadToAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var attempts atomic.Int64
		client := startUnavailable(t, &attempts).Client(clientPreset(t, interceptors.ClientConfig{})...)
		const calls = 300
		offer := func() int64 {
			var wg sync.WaitGroup
			for range calls {
				wg.Go(func() { _, _ = client.Required(t.Context(), &grpctest.Message{}) })
				time.Sleep(10 * time.Millisecond)
			}
			wg.Wait()
			return attempts.Swap(0)
		}
		if got := offer(); got < calls+100 {
			t.Errorf("%d calls made %d attempts, want the reserve of 100 retries used", calls, got)
		}
		if got := offer(); got <= calls || got > calls*1.2 {
			t.Errorf("with the reserve spent, %d calls made %d attempts, want 1 to 1.2 each", calls, got)
		}
	})
}

func TestDialOptionsNamesTheBadField(t *testing.T) {
	_, err := interceptors.DialOptions(interceptors.ClientConfig{Policy: backoff.Policy{AttemptTimeout: -1}})
	if err == nil || !strings.Contains(err.Error(), "AttemptTimeout") {
		t.Errorf("got %v", err)
	}
}
