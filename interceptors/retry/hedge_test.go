package retry_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/grpcguard/grpcguard/backoff"
	"github.com/grpcguard/grpcguard/interceptors/retry"
	"github.com/grpcguard/grpcguard/internal/refusal"
	"github.com/grpcguard/grpcguard/internal/testkit/grpctest"
	"github.com/grpcguard/grpcguard/internal/testkit/grpctest/testpb"
	"github.com/grpcguard/grpcguard/internal/testkit/observetest"
	"github.com/grpcguard/grpcguard/observe"
)

// after takes delay to end as then does, or to succeed if then is nil.
func after(delay time.Duration, then step) step {
	return func(ctx context.Context, s *script) error {
		if time.Sleep(delay); then == nil {
			return nil
		}
		return then(ctx, s)
	}
}

func budgetOf(t *testing.T, reserve int) *backoff.Budget {
	t.Helper()
	budget, err := backoff.NewBudget(backoff.BudgetConfig{Reserve: reserve})
	if err != nil {
		t.Fatal(err)
	}
	return budget
}

func TestHedgesBesideRetries(t *testing.T) {
	slow, down := after(time.Second, nil), fail(codes.Unavailable)
	for name, tc := range map[string]struct {
		steps    []step
		code     codes.Code
		attempts int
		took     time.Duration
	}{
		"fast":                       {nil, codes.OK, 1, 0},
		"the hedge wins":             {[]step{hang}, codes.OK, 2, 10 * ms},
		"MaxAttempts bounds hedges":  {[]step{slow, hang, hang}, codes.OK, 3, time.Second},
		"and hedges with retries":    {[]step{after(15*ms, down), down, down}, codes.Unavailable, 3, 215 * ms},
		"a retry is hedged":          {[]step{down, hang}, codes.OK, 3, 110 * ms},
		"an answer ends the call":    {[]step{hang, fail(codes.NotFound)}, codes.NotFound, 2, 10 * ms},
		"a hint puts off a hedge":    {[]step{hang, hint(refusal.RateLimited, 700*ms)}, codes.OK, 3, 710 * ms},
		"and a retry":                {[]step{after(15*ms, down), hint(refusal.Overloaded, 700*ms)}, codes.OK, 3, 710 * ms},
		"stop cancels nothing":       {[]step{slow, fail(codes.Unavailable, "-1")}, codes.OK, 2, time.Second},
		"stop forbids a retry":       {[]step{after(time.Second, down), fail(codes.Unavailable, "-1")}, codes.Unavailable, 2, time.Second},
		"a quota cancels nothing":    {[]step{slow, fail(codes.ResourceExhausted)}, codes.OK, 2, time.Second},
		"the deadline ends them all": {[]step{hang, hang, hang}, codes.DeadlineExceeded, 3, time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server := play(t, tc.steps...)
				client := server.client(t, retry.Config{HedgeDelay: 10 * ms, Policy: backoff.Policy{MaxAttempts: 3, Jitter: backoff.NoJitter}})
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				start := time.Now()
				_, err := client.Read(ctx, &message{})
				if got := len(server.attempts()); status.Code(err) != tc.code || got != tc.attempts || time.Since(start) != tc.took {
					t.Errorf("got %v after %d attempts and %v, want %v, %d, %v", err, got, time.Since(start), tc.code, tc.attempts, tc.took)
				}
			})
		})
	}
}

func TestOnlyReadsAreHedged(t *testing.T) {
	for _, tc := range []struct {
		method string
		opt    grpc.CallOption
	}{
		{testpb.Test_Undeclared_FullMethodName, retry.WithHedgeDelay(ms)},
		{testpb.Test_Required_FullMethodName, retry.WithHedgeDelay(ms)},
		{testpb.Test_Idempotent_FullMethodName, retry.WithHedgeDelay(ms)},
		{testpb.Test_Read_FullMethodName, retry.WithKey("k")},
		{testpb.Test_Read_FullMethodName, retry.WithHedgeDelay(0)},
	} {
		synctest.Test(t, func(t *testing.T) {
			server := play(t, after(time.Second, nil))
			conn := server.Conn(newInterceptor(t, retry.Config{HedgeDelay: ms}).DialOptions()...)
			if err := conn.Invoke(t.Context(), tc.method, &message{}, &message{}, tc.opt); err != nil || len(server.attempts()) != 1 {
				t.Errorf("%s: got %v after %d attempts", tc.method, err, len(server.attempts()))
			}
		})
	}
}

func TestNegativeHedgeDelayIsRefused(t *testing.T) {
	if _, err := retry.New(retry.Config{HedgeDelay: -1}); err == nil {
		t.Error("New took it")
	}
	if _, err := play(t).client(t, retry.Config{}).Read(t.Context(), &message{}, retry.WithHedgeDelay(-1)); status.Code(err) != codes.InvalidArgument {
		t.Errorf("got %v", err)
	}
}

// spendOneRetry takes one retry from the budget, as another user of it would.
func spendOneRetry(t *testing.T, budget *backoff.Budget) {
	t.Helper()
	if _, err := play(t, fail(codes.Unavailable)).client(t, retry.Config{Budget: budget}).Read(t.Context(), &message{}); err != nil {
		t.Fatal(err)
	}
}

func TestEmptyBudgetSendsNoHedgeAndCancelsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var seen observetest.Recorder
		budget, server := budgetOf(t, 1), play(t, after(50*ms, nil))
		spendOneRetry(t, budget)
		_, err := server.client(t, retry.Config{HedgeDelay: 10 * ms, Budget: budget, Observer: &seen}).Read(t.Context(), &message{})
		if err != nil || len(server.attempts()) != 1 || len(seen.Events(observe.BudgetSpent)) != 1 || len(seen.Events(observe.Hedged)) != 0 {
			t.Errorf("got %v after %d attempts", err, len(server.attempts()))
		}
	})
}

func TestHedgedReplyComesWholeFromOneAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var attempts, running atomic.Int64
		// Both attempts of a call answer at the instant that its request names.
		start := time.Now()
		server := grpctest.Start(t, grpctest.Service{Unary: func(ctx context.Context, req *message) (*message, error) {
			n := attempts.Add(1)
			time.Sleep(time.Duration(req.GetNumber()) - time.Since(start))
			_, _ = grpc.SetHeader(ctx, label(n)), grpc.SetTrailer(ctx, label(n))
			return &message{Number: n, Children: []*message{{Number: n}}}, nil
		}})
		conn := server.Conn(append(newInterceptor(t, retry.Config{HedgeDelay: 10 * ms, Budget: budgetOf(t, 1000)}).DialOptions(),
			grpc.WithChainUnaryInterceptor(func(ctx context.Context, name string, req, reply any, cc *grpc.ClientConn, next grpc.UnaryInvoker, opts ...grpc.CallOption) error {
				running.Add(1)
				defer running.Add(-1)
				return next(ctx, name, req, reply, cc, opts...)
			}))...)
		req, reply := &message{}, &message{}
		for range 1000 {
			var header, trailer metadata.MD
			var from peer.Peer
			req.Number = int64(time.Since(start) + 15*ms)
			err := conn.Invoke(t.Context(), testpb.Test_Read_FullMethodName, req, reply, grpc.Header(&header), grpc.Trailer(&trailer), grpc.Peer(&from))
			n, children := reply.GetNumber(), reply.GetChildren()
			if err != nil || len(children) != 1 || children[0].GetNumber() != n || !labelled(header, n) || !labelled(trailer, n) || from.Addr == nil || running.Load() != 0 {
				t.Fatalf("got %v, %v with header %q, trailer %q and %d attempts running", reply, err, header["attempt"], trailer["attempt"], running.Load())
			}
		}
		if attempts.Load() != 2000 {
			t.Errorf("got %d attempts, want 2000", attempts.Load())
		}
	})
}

func TestHedgingCutsTheTail(t *testing.T) {
	const callers, each = 20, 100
	measure := func(delay time.Duration) (p99 time.Duration, attempts int) {
		synctest.Test(t, func(t *testing.T) {
			var mu sync.Mutex
			var took []time.Duration
			random := rand.New(rand.NewPCG(1, 2))
			client := grpctest.Start(t, grpctest.Service{Unary: func(_ context.Context, req *message) (*message, error) {
				mu.Lock()
				attempts++
				latency := 10 * ms
				if random.IntN(50) == 0 {
					latency *= 50
				}
				mu.Unlock()
				time.Sleep(latency)
				return req, nil
			}}).Client(newInterceptor(t, retry.Config{HedgeDelay: delay}).DialOptions()...)
			var wg sync.WaitGroup
			for range callers {
				wg.Go(func() {
					for range each {
						start := time.Now()
						if _, err := client.Read(t.Context(), &message{}); err != nil {
							t.Error(err)
						}
						mu.Lock()
						took = append(took, time.Since(start))
						mu.Unlock()
					}
				})
			}
			wg.Wait()
			slices.Sort(took)
			p99 = took[len(took)*99/100]
		})
		return p99, attempts
	}
	plain, _ := measure(0)
	hedged, attempts := measure(20 * ms)
	t.Logf("p99 %v without hedging, %v with it, for %d attempts", plain, hedged, attempts)
	if hedged*5 > plain || attempts > callers*each*1.1 {
		t.Error("want p99 five times lower, for at most a tenth more attempts")
	}
}

func TestHedgingAddsLittleLoadToAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const calls = 300
		server := play(t, slices.Repeat([]step{after(50*ms, fail(codes.Unavailable))}, 10*calls)...)
		client := server.client(t, retry.Config{HedgeDelay: 10 * ms})
		offer := func() int {
			var wg sync.WaitGroup
			before := len(server.attempts())
			for range calls {
				wg.Go(func() { _, _ = client.Read(t.Context(), &message{}) })
				time.Sleep(10 * ms)
			}
			wg.Wait()
			return len(server.attempts()) - before
		}
		first, second := offer(), offer()
		t.Logf("%d calls made %d attempts, and then %d", calls, first, second)
		if first < calls+100 || second > calls*1.2 {
			t.Error("want the reserve used, and then at most 1.2 attempts a call")
		}
	})
}
