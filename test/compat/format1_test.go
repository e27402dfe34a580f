// These tests open data that format 1 wrote. See testdata/format1/README.md.
package compat_test

import (
	"context"
	"log/slog"
	"slices"
	"testing"

	"go.uber.org/goleak"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/interceptors/idempotency"
	"github.com/grpcguard/grpcguard/internal/refusal"
	"github.com/grpcguard/grpcguard/internal/testkit/grpctest"
	"github.com/grpcguard/grpcguard/internal/testkit/grpctest/testpb"
	"github.com/grpcguard/grpcguard/internal/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type message = testpb.Message

const required = testpb.Test_Required_FullMethodName

// order is the request behind every record, with a map, an Any and an unknown field.
func order() *message {
	m := &message{
		Text: "usd", Number: 1250, Labels: map[string]string{"b": "2", "a": "1"}, Children: []*message{{Data: []byte{0, 255}}},
		Any: &anypb.Any{TypeUrl: "type.googleapis.com/guardtest.v1.Message", Value: []byte("\x18\x01\x0a\x01a")},
	}
	m.ProtoReflect().SetUnknown([]byte("\x50\x07"))
	return m
}

func receipt() *message { return &message{Text: "ch_1", Number: 1250} }

func declined(t *testing.T) *status.Status {
	st, err := status.New(codes.FailedPrecondition, "the card was declined").WithDetails(&errdetails.ErrorInfo{Reason: "DECLINED"})
	must(t, err)
	return st
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type response struct {
	reply           *message
	err             error
	header, trailer metadata.MD
}

func (r response) replayed() bool {
	return slices.Equal(r.header[wire.ReplayedHeader], []string{"true"})
}

// serve starts a guarded server, and returns a function that calls it as the caller "acme".
func serve(t *testing.T, store dedupe.Store, cfg idempotency.Config, handler grpctest.Handler) func(key string, req *message) response {
	cfg.Dedupe.Logger = slog.New(slog.NewTextHandler(t.Output(), nil))
	guard, err := idempotency.New(store, func(context.Context) (string, error) { return "acme", nil }, cfg)
	must(t, err)
	t.Cleanup(func() { must(t, guard.Close()) })
	client := grpctest.Start(t, grpctest.Service{Unary: handler}, grpc.UnaryInterceptor(guard.UnaryServerInterceptor())).Client()
	return func(key string, req *message) (got response) {
		ctx := metadata.AppendToOutgoingContext(t.Context(), wire.KeyHeader, key)
		got.reply, got.err = client.Required(ctx, req, grpc.Header(&got.header), grpc.Trailer(&got.trailer))
		return got
	}
}

func wantFormat1(t *testing.T, store dedupe.Store) {
	// The handler only echoes, so no answer below can come from running it again.
	echo := func(_ context.Context, req *message) (*message, error) { return req, nil }
	call := serve(t, store, idempotency.Config{}, echo)

	if got := call("done", order()); !got.replayed() || !proto.Equal(got.reply, receipt()) ||
		!slices.Equal(got.header["region"], []string{"eu", "us"}) || !slices.Equal(got.trailer["trace-bin"], []string{"\x00\xff"}) {
		t.Errorf("done: got %+v", got)
	}
	if got := call("final-error", order()); !got.replayed() || !proto.Equal(status.Convert(got.err).Proto(), declined(t).Proto()) {
		t.Errorf("final-error: got %+v", got)
	}
	for key, reason := range map[string]refusal.Reason{"not-kept": refusal.ReplyNotKept, "unknown": refusal.OutcomeUnknown} {
		got := call(key, order())
		grpctest.WantStop(t, got.err, got.trailer, reason)
	}
	for _, key := range []string{"done", "final-error", "not-kept", "unknown"} {
		got := call(key, &message{Text: "another order"})
		grpctest.WantStop(t, got.err, got.trailer, refusal.KeyReused)
	}
	for _, replayed := range []bool{false, true} {
		if got := call("new", order()); got.err != nil || got.replayed() != replayed {
			t.Errorf("a new key: got %+v, want replayed %t", got, replayed)
		}
	}

	var unknown []dedupe.Key
	for unresolved, err := range store.ListUnknown(t.Context()) {
		must(t, err)
		unknown = append(unknown, unresolved.Key)
	}
	if want := []dedupe.Key{{Caller: "acme", Method: required, Name: "unknown"}}; !slices.Equal(unknown, want) {
		t.Errorf("the unknown keys are %q, want %q", unknown, want)
	}

	// Recover must look for the key that the first run passed downstream.
	recovering := serve(t, store, idempotency.Config{Recover: idempotency.Recoveries{
		required: idempotency.Recover(func(ctx context.Context, _ *message) (*message, error) {
			derived, err := dedupe.DerivedKey(ctx, "charge")
			return &message{Text: derived}, err
		}),
	}}, echo)
	for _, got := range []response{recovering("unknown", order()), call("unknown", order())} {
		if !got.replayed() || got.reply.GetText() != "57fa41d5-618c-4fa4-9555-24f6522a3956" {
			t.Errorf("recovered: got %+v", got)
		}
	}
}
