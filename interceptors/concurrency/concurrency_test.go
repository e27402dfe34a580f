package concurrency_test

import (
	"context"
	"crypto/rand"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/recovery"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/interceptors/caller"
	"github.com/grpcguard/grpcguard/interceptors/concurrency"
	"github.com/grpcguard/grpcguard/interceptors/idempotency"
	"github.com/grpcguard/grpcguard/interceptors/method"
	"github.com/grpcguard/grpcguard/internal/refusal"
	"github.com/grpcguard/grpcguard/internal/testkit/grpctest"
	"github.com/grpcguard/grpcguard/internal/testkit/grpctest/testpb"
	"github.com/grpcguard/grpcguard/internal/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	read   = testpb.Test_Read_FullMethodName
	write  = testpb.Test_Undeclared_FullMethodName
	costly = testpb.Test_Costly_FullMethodName
)

// fixture is a limited server whose handlers take a second, whatever their client does.
// The idempotency interceptor is chained after the limit, by hand.
type fixture struct {
	t     *testing.T
	limit *concurrency.Interceptor
	conn  *grpc.ClientConn
	runs  atomic.Int64
}

func serve(t *testing.T, cfg concurrency.Config) *fixture {
	t.Helper()
	limit, err := concurrency.New(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(limit.Close)
	keys, err := idempotency.New(&busyAtFirst{}, caller.SingleTenant(), idempotency.Config{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = keys.Close() })
	f := &fixture{t: t, limit: limit}
	f.conn = grpctest.Start(t, grpctest.Service{Unary: f.handle},
		grpc.ChainUnaryInterceptor(recovery.UnaryServerInterceptor(), limit.UnaryServerInterceptor(), keys.UnaryServerInterceptor())).Conn()
	return f
}

// busyAtFirst makes each key wait for half a second, as for another replica that then frees it.
type busyAtFirst struct {
	dedupe.NoRetention
	seen sync.Map
}

func (s *busyAtFirst) Claim(ctx context.Context, claim dedupe.Claim) (dedupe.Record, error) {
	if _, again := s.seen.LoadOrStore(claim.ID, true); !again {
		claim.Owner = dedupe.Token{}
	}
	return s.NoRetention.Claim(ctx, claim)
}

func (*busyAtFirst) Get(context.Context, dedupe.ID) (dedupe.Record, error) {
	time.Sleep(500 * time.Millisecond)
	return dedupe.Record{}, nil
}

func (f *fixture) handle(_ context.Context, req *grpctest.Message) (*grpctest.Message, error) {
	if req.GetText() == "panic" {
		panic("handler")
	}
	f.runs.Add(1)
	time.Sleep(time.Second)
	return req, nil
}

type answer struct {
	err     error
	trailer metadata.MD
}

// start makes a call, lets it get as far as it can, and returns a function that waits for its answer.
func (f *fixture) start(ctx context.Context, fullMethod, text string) func() answer {
	if text == "step aside" {
		ctx = metadata.AppendToOutgoingContext(ctx, wire.KeyHeader, rand.Text())
	}
	done := make(chan answer, 1)
	go func() {
		var a answer
		a.err = f.conn.Invoke(ctx, fullMethod, &grpctest.Message{Text: text}, &grpctest.Message{}, grpc.Trailer(&a.trailer))
		done <- a
	}()
	synctest.Wait()
	return sync.OnceValue(func() answer { return <-done })
}

// room returns how many of 20 calls run at once.
func (f *fixture) room() int {
	before := f.runs.Load()
	for range 20 {
		f.start(f.t.Context(), read, "")
	}
	return int(f.runs.Load() - before)
}

func (f *fixture) wantRoom(want int) {
	f.t.Helper()
	if got := f.room(); got != want {
		f.t.Errorf("%d calls run at once, want %d", got, want)
	}
}

func (f *fixture) wantShed(a answer) time.Duration {
	f.t.Helper()
	return grpctest.WantHint(f.t, a.err, a.trailer, refusal.Overloaded)
}

func TestZeroConfigLimitsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { serve(t, concurrency.Config{}).wantRoom(20) })
}

func TestSpikeIsShedWithDifferentHints(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := serve(t, concurrency.Config{MaxInFlight: 10})
		var calls []func() answer
		for range 500 {
			calls = append(calls, f.start(t.Context(), read, ""))
		}
		served, hints := int64(0), map[time.Duration]bool{}
		for _, wait := range calls {
			if wait().err == nil {
				served++
			} else {
				hints[f.wantShed(wait())] = true
			}
		}
		if served < 10 || served > 50 || served != f.runs.Load() || len(hints) < 400 {
			t.Errorf("%d served, %d runs, %d different hints", served, f.runs.Load(), len(hints))
		}
	})
}

func TestPermitOutlivesTheClientButNotTheHandler(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := serve(t, concurrency.Config{MaxInFlight: 2, MaxQueue: -1})
		ctx, cancel := context.WithCancel(t.Context())
		f.start(ctx, read, "")
		cancel()
		if f.start(t.Context(), read, "panic")().err == nil {
			t.Error("the handler did not panic")
		}
		f.wantRoom(1)
		time.Sleep(2 * time.Second)
		f.wantRoom(2)
	})
}

func TestCallThatExpiresInTheQueueNeverRuns(t *testing.T) {
	for _, adaptive := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			f := serve(t, concurrency.Config{Adaptive: adaptive, MaxInFlight: 1, MaxWait: time.Minute})
			f.start(t.Context(), read, "")
			ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
			defer cancel()
			expired, patient := f.start(ctx, read, ""), f.start(t.Context(), read, "")
			if status.Code(expired().err) != codes.DeadlineExceeded || patient().err != nil || f.runs.Load() != 2 {
				t.Errorf("got %v and %v, with %d runs", expired().err, patient().err, f.runs.Load())
			}
		})
	}
}

func TestCallThatStepsAsideHoldsNoPermit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := serve(t, concurrency.Config{MaxInFlight: 2, MaxQueue: -1})
		displaced := f.start(t.Context(), write, "step aside")
		f.wantRoom(2)
		f.wantShed(displaced())

		time.Sleep(time.Second)
		returned := f.start(t.Context(), write, "step aside")
		time.Sleep(600 * time.Millisecond)
		f.wantRoom(1)
		if err := returned().err; err != nil {
			t.Error(err)
		}
		time.Sleep(time.Second)
		f.wantRoom(2)
	})
}

func TestWeightsCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := serve(t, concurrency.Config{MaxInFlight: 5, MaxQueue: -1, Weights: map[string]int{costly[1:]: 3}})
		f.start(t.Context(), costly, "")
		f.wantRoom(2)
	})
}

func TestHealthIsExemptUnlessAsked(t *testing.T) {
	for limited, want := range map[bool]codes.Code{false: codes.OK, true: codes.Unavailable} {
		synctest.Test(t, func(t *testing.T) {
			f := serve(t, concurrency.Config{MaxInFlight: 1, MaxQueue: -1, LimitInfrastructure: limited})
			f.wantRoom(1)
			if err := f.start(t.Context(), grpc_health_v1.Health_Check_FullMethodName, "")().err; status.Code(err) != want {
				t.Errorf("got %v, want %v", err, want)
			}
		})
	}
}

func TestCloseShedsTheQueueAndSparesTheRunning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, start := serve(t, concurrency.Config{MaxInFlight: 1}), time.Now()
		running, queued := f.start(t.Context(), read, ""), f.start(t.Context(), read, "")
		f.limit.Close()
		if f.wantShed(queued()); time.Since(start) != 0 {
			t.Error("the queued call was left to wait")
		}
		if err := running().err; err != nil {
			t.Error(err)
		}
	})
}

func TestBadConfigNamesItsField(t *testing.T) {
	weigh := func(name string, weight int) concurrency.Config {
		return concurrency.Config{MaxInFlight: 2, Weights: map[string]int{name: weight}}
	}
	for want, cfg := range map[string]concurrency.Config{
		"MaxInFlight must":    {MaxInFlight: -1},
		"without MaxInFlight": {MaxQueue: 5},
		"without Adaptive":    {MinInFlight: 1, MaxInFlight: 2},
		"MinInFlight must":    {Adaptive: true, MinInFlight: 3, MaxInFlight: 2},
		"MaxWait":             {MaxInFlight: 1, MaxWait: -1},
		"Pool must be":        {Adaptive: true, Methods: method.Specs{read: {Pool: " "}}},
		"matches no method":   weigh("/no.Such/Method", 1),
		"is a stream":         weigh(testpb.Test_Chat_FullMethodName, 1),
		"not 0":               weigh(read, 0),
		"not 3":               weigh(read, 3),
	} {
		if _, err := concurrency.New(cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
