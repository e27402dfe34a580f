package retry_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/grpcguard/grpcguard/interceptors/retry"
	"github.com/grpcguard/grpcguard/internal/refusal"
	"github.com/grpcguard/grpcguard/internal/testkit/grpctest"
	"github.com/grpcguard/grpcguard/internal/testkit/grpctest/testpb"
	"github.com/grpcguard/grpcguard/internal/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const ms = time.Millisecond

type message = grpctest.Message

// step is how a scripted server ends one attempt.
type step func(context.Context, *script) error

// script is a server that plays one step for each attempt, and then succeeds.
type script struct {
	*grpctest.Server
	mu   sync.Mutex
	seen []attempt
}

type attempt struct {
	md  metadata.MD
	req *message
}

func play(t *testing.T, steps ...step) *script {
	s := &script{}
	s.Server = grpctest.Start(t, grpctest.Service{Unary: func(ctx context.Context, req *message) (*message, error) {
		md, _ := metadata.FromIncomingContext(ctx)
		s.mu.Lock()
		n := len(s.seen)
		s.seen = append(s.seen, attempt{md, req})
		s.mu.Unlock()
		if n < len(steps) {
			return nil, steps[n](ctx, s)
		}
		return req, nil
	}})
	return s
}

func (s *script) attempts() []attempt {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.seen)
}

func (s *script) client(t *testing.T, cfg retry.Config, opts ...grpc.DialOption) testpb.TestClient {
	t.Helper()
	return s.Client(append(newInterceptor(t, cfg).DialOptions(), opts...)...)
}

func newInterceptor(t testing.TB, cfg retry.Config) *retry.Interceptor {
	t.Helper()
	i, err := retry.New(cfg)
	if err != nil {
		t.Fatal(err)
	}
	return i
}

func failure(t *testing.T, err error) *retry.Error {
	t.Helper()
	failed, ok := errors.AsType[*retry.Error](err)
	if !ok {
		t.Fatalf("got %v, want a *retry.Error", err)
	}
	return failed
}

// fail returns a code, with each given value in the pushback trailer.
func fail(code codes.Code, pushback ...string) step {
	return func(ctx context.Context, _ *script) error {
		if err := grpc.SetTrailer(ctx, metadata.MD{wire.PushbackTrailer: pushback}); err != nil {
			return err
		}
		return status.Error(code, "scripted")
	}
}

func hint(reason refusal.Reason, delay time.Duration) step {
	return func(ctx context.Context, _ *script) error {
		return wire.Refuse(ctx, refusal.Hint(reason, "come back", delay))
	}
}

func stop(reason refusal.Reason) step {
	return func(ctx context.Context, _ *script) error { return wire.Refuse(ctx, refusal.Stop(reason, "go away")) }
}

// forward passes on a downstream server's refusal: its details without its trailer.
func forward(downstream step) step {
	return func(_ context.Context, s *script) error { return downstream(context.Background(), s) }
}

// hang outlasts the attempt, so that its client never hears an answer.
func hang(ctx context.Context, _ *script) error {
	<-ctx.Done()
	time.Sleep(ms)
	return ctx.Err()
}

func loseConnection(ctx context.Context, s *script) error {
	s.Cut()
	return hang(ctx, s)
}
