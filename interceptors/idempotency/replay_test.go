package idempotency_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding/gzip"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/interceptors/idempotency"
	"github.com/grpcguard/grpcguard/internal/refusal"
	"github.com/grpcguard/grpcguard/internal/testkit/grpctest/testpb"
	"github.com/grpcguard/grpcguard/internal/wire"
)

func setMetadata(ctx context.Context, _ int64) error {
	return errors.Join(
		grpc.SetHeader(ctx, metadata.Pairs("receipt", "a", "set-cookie", "secret")),
		grpc.SendHeader(ctx, metadata.Pairs("receipt", "b", "trace-bin", "\x00\xff\x00")),
		grpc.SetTrailer(ctx, metadata.Pairs("fee", "30", "authorization", "secret")),
	)
}

func wantValues(t *testing.T, md metadata.MD, name string, want ...string) {
	t.Helper()
	if !slices.Equal(md[name], want) {
		t.Errorf("%s is %q, want %q", name, md[name], want)
	}
}

// wantMetadata checks for what setMetadata sets. Only the first answer has its credentials.
func (got response) wantMetadata() {
	got.t.Helper()
	var credentials []string
	if !got.replayed() {
		credentials = []string{"secret"}
	}
	wantValues(got.t, got.header, "receipt", "a", "b")
	wantValues(got.t, got.header, "trace-bin", "\x00\xff\x00")
	wantValues(got.t, got.trailer, "fee", "30")
	wantValues(got.t, got.header, "set-cookie", credentials...)
	wantValues(got.t, got.trailer, "authorization", credentials...)
}

func TestMetadataIsReplayedWithoutCredentials(t *testing.T) {
	for name, timeout := range map[string]time.Duration{"the client stays": time.Minute, "the client leaves": time.Millisecond} {
		scene(t, name, func(t *testing.T) {
			r := start(t, &rig{work: func(ctx context.Context, run int64) error {
				time.Sleep(time.Second)
				return setMetadata(ctx, run)
			}})
			first, waiter := r.begin(order.within(timeout)), r.begin(order)
			for _, got := range []response{waiter(), r.call(order)} {
				got.wantReplay(1)
				got.wantMetadata()
			}
			if got := first(); timeout > time.Second {
				got.wantFresh(1)
				got.wantMetadata()
			}
		})
	}
}

func TestHeaderSetAfterItWasSentIsRefusedAndNotReplayed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, &rig{work: func(ctx context.Context, run int64) error {
			err := setMetadata(ctx, run)
			if grpc.SetHeader(ctx, metadata.Pairs("receipt", "late")) == nil {
				t.Error("a header was accepted after SendHeader")
			}
			return err
		}})
		r.call(order).wantMetadata()
		r.call(order).wantMetadata()
	})
}

func TestEmptyReplyIsReplayed(t *testing.T) {
	for name, reply := range map[string]*message{"empty": {}, "nil": nil} {
		scene(t, name, func(t *testing.T) {
			r := start(t, &rig{handler: func(context.Context, *message) (*message, error) { return reply, nil }})
			r.call(order).wantFresh(0)
			r.call(order).wantReplay(0)
			r.wantRuns(1)
		})
	}
}

func TestFinalErrorIsReplayedWhole(t *testing.T) {
	detailed, err := status.New(codes.FailedPrecondition, "declined").WithDetails(&errdetails.ErrorInfo{Domain: "bank", Reason: "STOLEN"})
	if err != nil {
		t.Fatal(err)
	}
	for name, test := range map[string]struct {
		err  error
		want *status.Status
	}{
		"details":       {detailed.Err(), detailed},
		"a plain error": {errors.New("declined"), status.New(codes.Unknown, "declined")},
		"a timeout":     {context.DeadlineExceeded, status.FromContextError(context.DeadlineExceeded)},
		"invalid UTF-8": {status.Error(codes.NotFound, "card \xff"), status.New(codes.NotFound, "card \uFFFD")},
	} {
		scene(t, name, func(t *testing.T) {
			r := start(t, &rig{work: func(ctx context.Context, run int64) error {
				if err := setMetadata(ctx, run); err != nil {
					return err
				}
				return dedupe.Final(test.err)
			}})
			for _, replayed := range []bool{false, true} {
				got := r.call(order)
				if !proto.Equal(status.Convert(got.err).Proto(), test.want.Proto()) || got.replayed() != replayed {
					t.Errorf("got %v, replayed %t; want %v, replayed %t", got.err, got.replayed(), test.want, replayed)
				}
				got.wantMetadata()
			}
			r.wantRuns(1)
		})
	}
}

func TestLargeReplyGoesOnlyToTheFirstCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, &rig{cfg: idempotency.Config{Dedupe: dedupe.Config{MaxReplyBytes: 100}}, work: takes(time.Second)})
		large := order.with(&message{Data: make([]byte, 101)})
		first, waiter := r.begin(large), r.begin(large)
		first().wantFresh(1)
		waiter().wantRefusal(refusal.ReplyNotKept)
		r.call(large).wantRefusal(refusal.ReplyNotKept)
		r.wantRuns(1)
	})
}

// An interceptor further out sees the Go value of a reply, which a client cannot.
func TestReplayHasTheRealType(t *testing.T) {
	const undescribed = "/no.such.Service/Method"
	for name, test := range map[string]struct {
		method     string
		req, reply any
		want       [2]refusal.Reason // Of the first call and the second.
	}{
		"a described method":         {method: required, req: &message{}, reply: &message{Text: "paid"}},
		"an undescribed method":      {method: undescribed, req: &message{}, reply: &errdetails.ErrorInfo{Reason: "paid"}},
		"a reply that is no message": {undescribed, &message{}, "paid", [2]refusal.Reason{"", refusal.ReplyNotKept}},
		"a reply with invalid text":  {required, &message{}, &message{Text: "\xff"}, [2]refusal.Reason{"", refusal.ReplyNotKept}},
		"a request of another codec": {undescribed, "pay", "paid", [2]refusal.Reason{refusal.KeyInvalid, refusal.KeyInvalid}},
	} {
		scene(t, name, func(t *testing.T) {
			intercept, runs := start(t, &rig{}).guard.UnaryServerInterceptor(), 0
			ctx := metadata.NewIncomingContext(t.Context(), metadata.Pairs(wire.KeyHeader, "a", "account", "alice"))
			for _, want := range test.want {
				got, err := intercept(ctx, test.req, &grpc.UnaryServerInfo{FullMethod: test.method}, func(context.Context, any) (any, error) {
					runs++
					return test.reply, nil
				})
				if reason := wire.Read(status.Convert(err), nil).Reason; reason != want || runs > 1 {
					t.Fatalf("got %v after %d runs, want the reason %q", err, runs, want)
				}
				if want == "" && got != test.reply && !proto.Equal(got.(proto.Message), test.reply.(proto.Message)) {
					t.Errorf("got the %T %v, want %v", got, got, test.reply)
				}
			}
		})
	}
}

func TestTransportContextReachesTheRealStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, &rig{work: func(ctx context.Context, _ int64) error {
			if name, _ := grpc.Method(ctx); name != testpb.Test_Optional_FullMethodName {
				t.Errorf("the handler's method is %q", name)
			}
			ctx = idempotency.TransportContext(ctx)
			_, err := grpc.ClientSupportedCompressors(ctx)
			return errors.Join(err, grpc.SetSendCompressor(ctx, gzip.Name), grpc.SetHeader(ctx, metadata.Pairs("once", "only")))
		}})
		keyed := request{method: testpb.Test_Optional_FullMethodName, header: order.header}
		first, second := r.call(keyed), r.call(keyed)
		first.wantFresh(1)
		wantValues(t, first.header, "once", "only")
		second.wantReplay(1)
		wantValues(t, second.header, "once")
		r.call(request{method: keyed.method}).wantFresh(2)
	})
}
