package interceptors_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/grpcguard/grpcguard/backoff"
	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/interceptors"
	"github.com/grpcguard/grpcguard/interceptors/caller"
	"github.com/grpcguard/grpcguard/interceptors/idempotency"
	"github.com/grpcguard/grpcguard/interceptors/method"
	"github.com/grpcguard/grpcguard/interceptors/ratelimit"
	"github.com/grpcguard/grpcguard/interceptors/retry"
	"github.com/grpcguard/grpcguard/internal/refusal"
	"github.com/grpcguard/grpcguard/internal/testkit/grpctest"
	"github.com/grpcguard/grpcguard/internal/testkit/grpctest/testpb"
	"github.com/grpcguard/grpcguard/internal/wire"
	"github.com/grpcguard/grpcguard/limiter"
)

const required = testpb.Test_Required_FullMethodName

var (
	errDeclined   = status.Error(codes.FailedPrecondition, "the card was declined")
	errBadGateway = status.Error(codes.Unavailable, "the processor answered 502")
	orderKey      = dedupe.Key{Caller: "default", Method: required, Name: "order"}
)

func scene(t *testing.T, name string, test func(t *testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

func fails(err error) func(context.Context) error { return func(context.Context) error { return err } }

func declaring(spec method.Spec) interceptors.ServerConfig {
	return interceptors.ServerConfig{Methods: method.Specs{required: spec}}
}

// retrying returns a client of g with the default preset.
func (g *guarded) retrying(t *testing.T) testpb.TestClient {
	return g.Client(clientPreset(t, interceptors.ClientConfig{})...)
}

// order calls Required under orderKey, and returns how that failed, or nil.
func (g *guarded) order(t *testing.T, opts ...grpc.CallOption) *retry.Error {
	_, err := g.retrying(t).Required(t.Context(), &grpctest.Message{}, append(opts, retry.WithKey(orderKey.Name))...)
	failed, _ := errors.AsType[*retry.Error](err)
	return failed
}

func (g *guarded) wantKey(t *testing.T, state dedupe.State) {
	t.Helper()
	if entry, err := g.guard.Lookup(t.Context(), orderKey); err != nil || entry.State != state {
		t.Errorf("the key is %v (%v), want %v", entry.State, err, state)
	}
}

// calls returns a handler's body that calls a method of downstream, and passes on its error and its trailer.
func calls(downstream *grpc.ClientConn, name string) func(context.Context) error {
	return func(ctx context.Context) error {
		var trailer metadata.MD
		err := downstream.Invoke(ctx, name, &grpctest.Message{}, &grpctest.Message{}, grpc.Trailer(&trailer))
		if _ = grpc.SetTrailer(ctx, trailer); err != nil {
			return fmt.Errorf("downstream: %w", err)
		}
		return nil
	}
}

// refuser returns a connection to a server that refuses every call for reason.
func refuser(t *testing.T, reason refusal.Reason, opts ...grpc.DialOption) *grpc.ClientConn {
	return grpctest.Start(t, grpctest.Service{Unary: func(ctx context.Context, _ *grpctest.Message) (*grpctest.Message, error) {
		if reason.Transient() {
			return nil, wire.Refuse(ctx, refusal.Hint(reason, "come back, or use a new key", time.Second))
		}
		return nil, wire.Refuse(ctx, refusal.Stop(reason, "use a new key"))
	}}).Conn(opts...)
}

var reasons = []refusal.Reason{
	refusal.RateLimited, refusal.Overloaded, refusal.StoreUnavailable, refusal.StoreFull, refusal.KeyInProgress,
	refusal.KeyMissing, refusal.KeyInvalid, refusal.KeyReused, refusal.ReplyNotKept, refusal.OutcomeUnknown,
}

func TestAChargeThatFailsAfterwardsIsMadeOnce(t *testing.T) {
	for hops := range 3 {
		synctest.Test(t, func(t *testing.T) {
			processor := serve(t, &guarded{work: fails(errBadGateway)})
			front := processor
			for range hops {
				front = serve(t, &guarded{work: calls(front.Conn(clientPreset(t, interceptors.ClientConfig{})...), required)})
			}
			if first := front.order(t); first.Attempts != 1 || status.Code(first) != codes.Unavailable || !strings.Contains(first.Error(), "502") {
				t.Errorf("the caller got %v, want the handler's error after one attempt", first)
			}
			if again := front.order(t); again.Reason != string(refusal.OutcomeUnknown) || processor.runs.Load() != 1 {
				t.Errorf("asking again gave %v, after %d charges", again, processor.runs.Load())
			}
		})
	}
}

func TestNotDoneLetsTheClientRetry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := &guarded{}
		g.work = func(context.Context) error {
			if g.runs.Load() < 3 {
				return dedupe.NotDone(errBadGateway)
			}
			return nil
		}
		if err := serve(t, g).order(t); err != nil || g.runs.Load() != 3 {
			t.Errorf("got %v after %d runs", err, g.runs.Load())
		}
	})
}

func TestWhatADownstreamCallMeansForTheKey(t *testing.T) {
	const free, done, unknown = dedupe.StateAbsent, dedupe.StateDone, dedupe.StateUnknown
	cutOff := func(bank *guarded) error { bank.Cut(); return nil }
	ends := func(err error) func(*guarded) error { return func(*guarded) error { return err } }
	for name, test := range map[string]struct {
		method string
		strict bool
		bank   func(*guarded) error
		// The shop's key if it passes the bank's answer on, if it declines, and if it says NotDone.
		passed, declined, notDone dedupe.State
	}{
		"a write that succeeds":    {required, false, ends(nil), done, done, unknown},
		"an idempotent write":      {testpb.Test_Idempotent_FullMethodName, false, ends(nil), done, done, unknown},
		"a read":                   {testpb.Test_Read_FullMethodName, false, ends(nil), done, free, free},
		"a read that is cut off":   {testpb.Test_Read_FullMethodName, false, cutOff, unknown, free, free},
		"a write that is cut off":  {testpb.Test_Undeclared_FullMethodName, false, cutOff, unknown, done, unknown},
		"a write that is refused":  {testpb.Test_Costly_FullMethodName, false, ends(nil), unknown, free, free},
		"a write that did nothing": {required, false, ends(dedupe.NotDone(errBadGateway)), unknown, free, free},
		"a decline":                {required, false, ends(errDeclined), free, free, free},
		"a decline with no key":    {testpb.Test_Undeclared_FullMethodName, false, ends(errDeclined), free, free, free},
		"a decline that is stored": {required, true, ends(errDeclined), done, done, unknown},
		"a strict one with no key": {testpb.Test_Undeclared_FullMethodName, true, ends(errDeclined), done, done, unknown},
		"a decline in doubt":       {required, false, ends(dedupe.Unknown(errDeclined)), unknown, done, unknown},
		"the same, with no key":    {testpb.Test_Undeclared_FullMethodName, false, ends(dedupe.Unknown(errDeclined)), unknown, done, unknown},
	} {
		for want, end := range map[*dedupe.State]func(error) error{
			&test.passed:   func(err error) error { return err },
			&test.declined: func(error) error { return errDeclined },
			&test.notDone:  func(error) error { return dedupe.NotDone(status.Error(codes.Internal, "no")) },
		} {
			scene(t, name, func(t *testing.T) {
				bank := &guarded{cfg: interceptors.ServerConfig{Methods: method.Specs{test.method: {Strict: test.strict}}}}
				bank.cfg.Rules = []limiter.Rule{{
					Name: "spent", Scope: limiter.Overall, Limit: limiter.Limit{Rate: 1.0 / 3600, Burst: 1}, Methods: []string{testpb.Test_Costly_FullMethodName},
				}}
				_, _ = serve(t, bank).Client().Costly(t.Context(), &grpctest.Message{})
				bank.work = func(context.Context) error { return test.bank(bank) }
				call := calls(bank.Conn(clientPreset(t, interceptors.ClientConfig{})...), test.method)
				shop := serve(t, &guarded{work: func(ctx context.Context) error { return end(call(ctx)) }})
				_ = shop.order(t, retry.WithPolicy(backoff.Policy{MaxAttempts: 1}))
				shop.wantKey(t, *want)
			})
		}
	}
}

func TestWritesThatAreEasyToMissAreSeen(t *testing.T) {
	for name, work := range map[string]func(ctx context.Context, bank testpb.TestClient) error{
		"one that is still on its way": func(ctx context.Context, bank testpb.TestClient) error {
			go func() { _, _ = bank.Required(context.WithoutCancel(ctx), &grpctest.Message{}) }()
			time.Sleep(time.Millisecond)
			return errDeclined
		},
		"one on another context, whose error is passed on": func(_ context.Context, bank testpb.TestClient) error {
			_, err := bank.Required(context.Background(), &grpctest.Message{})
			return dedupe.NotDone(err)
		},
		"a stream": func(ctx context.Context, bank testpb.TestClient) error {
			_, _ = bank.WriteStream(ctx, &grpctest.Message{})
			return errDeclined
		},
	} {
		scene(t, name, func(t *testing.T) {
			bank := serve(t, &guarded{work: func(context.Context) error { time.Sleep(time.Second); return errBadGateway }}).retrying(t)
			shop := serve(t, &guarded{work: func(ctx context.Context) error { return work(ctx, bank) }})
			_ = shop.order(t)
			if _ = shop.order(t); shop.runs.Load() != 1 {
				t.Errorf("the shop ran %d times", shop.runs.Load())
			}
			time.Sleep(time.Minute)
		})
	}
}

func TestADownstreamRefusalNeverLeavesAsOurOwn(t *testing.T) {
	for _, reason := range reasons {
		for _, name := range []string{required, testpb.Test_Undeclared_FullMethodName, testpb.Test_Read_FullMethodName} {
			for client, ours := range map[string]bool{"our client": true, "a stock client": false} {
				scene(t, fmt.Sprint(reason, name, " through ", client), func(t *testing.T) {
					var downstreamKey string
					opts := []grpc.DialOption{grpc.WithChainUnaryInterceptor(func(ctx context.Context, name string, req, reply any, cc *grpc.ClientConn, next grpc.UnaryInvoker, opts ...grpc.CallOption) error {
						downstreamKey = strings.Join(metadata.ValueFromOutgoingContext(ctx, wire.KeyHeader), "")
						return next(ctx, name, req, reply, cc, opts...)
					})}
					if ours {
						opts = clientPreset(t, interceptors.ClientConfig{}, opts...)
					}
					shop := serve(t, &guarded{work: calls(refuser(t, reason, opts...), required)})

					var trailer metadata.MD
					err := shop.Conn(clientPreset(t, interceptors.ClientConfig{})...).Invoke(t.Context(), name, &grpctest.Message{}, &grpctest.Message{}, grpc.Trailer(&trailer))
					failed, _ := errors.AsType[*retry.Error](err)
					if code := status.Code(err); code != codes.Unavailable && code != codes.Internal || failed.Reason != "" || !failed.MayHaveRun {
						t.Errorf("got %v with the reason %q, want a server error that may have run", err, failed.Reason)
					}
					if text := err.Error(); strings.Contains(text, "new key") || ours && strings.Contains(text, downstreamKey) {
						t.Errorf("%q holds the downstream's advice or key", text)
					}
					if !wire.Read(nil, trailer).Stop || shop.runs.Load() != 1 || name == required && len(trailer[wire.PushbackTrailer]) != 1 {
						t.Errorf("%d runs, and the pushback %q", shop.runs.Load(), trailer[wire.PushbackTrailer])
					}
					if name == required {
						shop.wantKey(t, dedupe.StateAbsent) // The client chose a key of its own.
						_ = shop.order(t)
						shop.wantKey(t, dedupe.StateUnknown)
					}
				})
			}
		}
	}
}

func TestADownstreamRefusalLeavesByNoOtherDoor(t *testing.T) {
	wantNoReason := func(t *testing.T, err error) {
		t.Helper()
		if status.Code(err) != codes.Internal || wire.Read(status.Convert(err), nil).Reason != "" {
			t.Errorf("got %v", status.Convert(err).Proto())
		}
	}
	refused := func(t *testing.T) func(context.Context) error {
		return calls(refuser(t, refusal.KeyReused, clientPreset(t, interceptors.ClientConfig{})...), required)
	}
	scene(t, "a stored error", func(t *testing.T) {
		call := refused(t)
		shop := serve(t, &guarded{work: func(ctx context.Context) error { return dedupe.Final(call(ctx)) }})
		wantNoReason(t, shop.order(t))
		wantNoReason(t, shop.order(t))
	})
	scene(t, "the user's interceptor", func(t *testing.T) {
		call := refused(t)
		wantNoReason(t, serve(t, &guarded{cfg: interceptors.ServerConfig{Unary: []grpc.UnaryServerInterceptor{
			func(ctx context.Context, _ any, _ *grpc.UnaryServerInfo, _ grpc.UnaryHandler) (any, error) {
				return nil, call(ctx)
			},
		}}}).order(t))
	})
	for _, name := range []string{required, testpb.Test_Undeclared_FullMethodName} {
		scene(t, "the trailer alone, of "+name, func(t *testing.T) {
			call := calls(refuser(t, refusal.RateLimited), required)
			shop := serve(t, &guarded{work: func(ctx context.Context) error { return status.Error(status.Code(call(ctx)), "mine") }})
			err := shop.Conn(clientPreset(t, interceptors.ClientConfig{})...).Invoke(t.Context(), name, &grpctest.Message{}, &grpctest.Message{})
			if failed, _ := errors.AsType[*retry.Error](err); failed.Reason != "" || !failed.MayHaveRun || shop.runs.Load() != 1 || status.Convert(err).Message() != "mine" {
				t.Errorf("got %v with the reason %q, after %d runs", err, failed.Reason, shop.runs.Load())
			}
		})
	}
	scene(t, "a stream", func(t *testing.T) {
		call := refused(t)
		shop := grpctest.Start(t, grpctest.Service{Stream: func(_ *grpctest.Message, stream grpc.ServerStreamingServer[grpctest.Message]) error {
			return call(stream.Context())
		}}, serve(t, &guarded{}).guard.Options()...)
		wantNoReason(t, receive(t, shop.Client(), ""))
	})
}

func TestRecoverRunsOnTheRetryAfterAForwardedRefusal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		found := func(context.Context, *grpctest.Message) (*grpctest.Message, error) { return &grpctest.Message{}, nil }
		shop := serve(t, &guarded{
			cfg:  interceptors.ServerConfig{Recover: idempotency.Recoveries{required: idempotency.Recover(found)}},
			work: calls(refuser(t, refusal.RateLimited), required),
		})
		if err := shop.order(t); err != nil || shop.runs.Load() != 1 {
			t.Errorf("got %v after %d runs", err, shop.runs.Load())
		}
	})
}

func TestAGuardThatIsChainedAfterThePresetStillRefuses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		later, err := ratelimit.New(caller.SingleTenant(), ratelimit.Config{Overall: limiter.Limit{Rate: 1, Burst: 1}})
		if err != nil {
			t.Fatal(err)
		}
		client := grpctest.Start(t, grpctest.Service{},
			append(serve(t, &guarded{}).guard.Options(), grpc.ChainUnaryInterceptor(later.UnaryServerInterceptor()))...).
			Client(clientPreset(t, interceptors.ClientConfig{})...)
		for range 2 {
			_, keyed := client.Required(t.Context(), &grpctest.Message{})
			_, unkeyed := client.Undeclared(t.Context(), &grpctest.Message{})
			if err := errors.Join(keyed, unkeyed); err != nil {
				t.Error(err)
			}
		}
	})
}
