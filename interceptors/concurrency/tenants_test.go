package concurrency_test

import (
	"context"
	"crypto/rand"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/interceptors"
	"github.com/grpcguard/grpcguard/internal/testkit/grpctest"
	"github.com/grpcguard/grpcguard/internal/testkit/observetest"
	"github.com/grpcguard/grpcguard/internal/wire"
	"github.com/grpcguard/grpcguard/observe"
)

// accountHeader names a test's caller. It is binary, so that a name may hold any byte.
const accountHeader = "account-bin"

func accountOf(ctx context.Context) (string, error) {
	if names := metadata.ValueFromIncomingContext(ctx, accountHeader); len(names) > 0 {
		return names[0], nil
	}
	return "", nil
}

// from returns the context of a caller's calls, with any further headers.
func from(t *testing.T, account string, headers ...string) context.Context {
	return metadata.AppendToOutgoingContext(t.Context(), append(headers, accountHeader, account)...)
}

// tenants is a server behind the preset, which tells its callers apart by accountHeader.
type tenants struct {
	*grpctest.Server
	t    *testing.T
	conn *grpc.ClientConn // It never retries.
	seen observetest.Recorder
}

func serveTenants(t *testing.T, cfg interceptors.ServerConfig, service grpctest.Service) *tenants {
	t.Helper()
	s := &tenants{t: t}
	cfg.Observer = &s.seen
	guard, err := interceptors.NewServer(dedupe.NoRetention{}, accountOf, cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = guard.Close() })
	s.Server = grpctest.Start(t, service, guard.Options()...)
	s.conn = s.Conn()
	return s
}

// sleeps is a service whose unary handlers take d, and whose streams stay open until their client leaves.
func sleeps(d time.Duration) grpctest.Service {
	return grpctest.Service{
		Unary: func(_ context.Context, req *grpctest.Message) (*grpctest.Message, error) {
			time.Sleep(d)
			return req, nil
		},
		Stream: func(req *grpctest.Message, stream grpc.ServerStreamingServer[grpctest.Message]) error {
			if req.GetText() == "panic" {
				panic("handler")
			}
			err := stream.Send(req)
			<-stream.Context().Done()
			return err
		},
	}
}

func (s *tenants) call(ctx context.Context, fullMethod string) error {
	return s.conn.Invoke(ctx, fullMethod, &grpctest.Message{}, &grpctest.Message{})
}

// start makes a call, lets it get as far as it can, and returns a function that waits for its error.
func (s *tenants) start(ctx context.Context, fullMethod string) func() error {
	done := make(chan error, 1)
	go func() { done <- s.call(ctx, fullMethod) }()
	synctest.Wait()
	return sync.OnceValue(func() error { return <-done })
}

// offer makes calls at a steady rate for d, however they fare. It returns a function that waits for the share that was served.
func (s *tenants) offer(ctx context.Context, fullMethod string, perSecond int, d time.Duration) (served func() float64) {
	var (
		calls     sync.WaitGroup
		succeeded atomic.Int64
	)
	gap := time.Second / time.Duration(perSecond)
	calls.Go(func() {
		for range d / gap {
			calls.Go(func() {
				if s.call(ctx, fullMethod) == nil {
					succeeded.Add(1)
				}
			})
			time.Sleep(gap)
		}
	})
	return func() float64 {
		calls.Wait()
		return float64(succeeded.Load()) / float64(d/gap)
	}
}

// last returns the latest event of a kind.
func (s *tenants) last(kind observe.Kind) observe.Event {
	s.t.Helper()
	events := s.seen.Events(kind)
	if len(events) == 0 {
		s.t.Fatalf("there is no event of kind %d", kind)
	}
	return events[len(events)-1]
}

func withNewKey(ctx context.Context) context.Context {
	return metadata.AppendToOutgoingContext(ctx, wire.KeyHeader, rand.Text())
}
