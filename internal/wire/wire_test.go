package wire_test

import (
	"context"
	"math"
	"testing"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/grpcguard/grpcguard/internal/refusal"
	"github.com/grpcguard/grpcguard/internal/testkit/grpctest"
	"github.com/grpcguard/grpcguard/internal/wire"
)

// overTheWire returns what a client gets from a handler that refuses.
func overTheWire(t *testing.T, refuse func(context.Context) error) (trailer metadata.MD, err error) {
	_, err = grpctest.Start(t, grpctest.Service{Unary: func(ctx context.Context, _ *grpctest.Message) (*grpctest.Message, error) {
		return nil, refuse(ctx)
	}}).Client().Read(t.Context(), &grpctest.Message{}, grpc.Trailer(&trailer))
	return trailer, err
}

// Clients in other languages depend on these spellings, so the test uses no constant.
func TestNamesAndCodesAreFixed(t *testing.T) {
	for reason, code := range map[refusal.Reason]codes.Code{
		"RATE_LIMITED": codes.ResourceExhausted, "OVERLOADED": codes.Unavailable,
		"STORE_UNAVAILABLE": codes.Unavailable, "STORE_FULL": codes.Unavailable,
		"KEY_IN_PROGRESS": codes.Aborted, "KEY_MISSING": codes.InvalidArgument, "KEY_INVALID": codes.InvalidArgument,
		"KEY_REUSED": codes.FailedPrecondition, "REPLY_NOT_KEPT": codes.AlreadyExists, "OUTCOME_UNKNOWN": codes.Unknown,
	} {
		trailer, err := overTheWire(t, func(ctx context.Context) error { return wire.Refuse(ctx, refusal.Stop(reason, "no")) })
		grpctest.WantStop(t, err, trailer, reason)
		st := status.Convert(err)
		if st.Code() != code || st.Details()[0].(*errdetails.ErrorInfo).GetDomain() != "grpcguard" || trailer["grpc-retry-pushback-ms"][0] != "-1" {
			t.Errorf("%s: got %v and %q", reason, st.Proto(), trailer[wire.PushbackTrailer])
		}
		if want := code == codes.Aborted || code == codes.AlreadyExists || code == codes.Unknown || code == codes.FailedPrecondition; reason.ReportsRun() != want {
			t.Errorf("%s: ReportsRun is not %t", reason, want)
		}
	}
}

func TestHintIsRoundedUpAndFitsTheTrailer(t *testing.T) {
	const ms = time.Millisecond
	for delay, want := range map[time.Duration]time.Duration{-ms: ms, 0: ms, ms: ms, ms + 1: 2 * ms, math.MaxInt64: math.MaxInt32 * ms} {
		trailer, err := overTheWire(t, func(ctx context.Context) error {
			return wire.Refuse(ctx, refusal.Hint(refusal.Overloaded, "later", delay))
		})
		if got := grpctest.WantHint(t, err, trailer, refusal.Overloaded); got != want {
			t.Errorf("%v was sent as %v, want %v", delay, got, want)
		}
	}
}

func TestRead(t *testing.T) {
	const reason = refusal.Overloaded
	with := func(code codes.Code, domain string, reason refusal.Reason) *status.Status {
		st, err := status.New(code, "").WithDetails(
			&errdetails.ErrorInfo{Domain: domain, Reason: string(reason)}, &errdetails.RetryInfo{RetryDelay: durationpb.New(time.Second)})
		if err != nil {
			t.Fatal(err)
		}
		return st
	}
	ours, bare := with(codes.Unavailable, wire.Domain, reason), status.New(codes.Unavailable, "")
	for name, test := range map[string]struct {
		st       *status.Status
		pushback []string
		want     wire.Advice
	}{
		"nothing":             {bare, nil, wire.Advice{}},
		"the longer delay":    {ours, []string{"2000"}, wire.Advice{Reason: reason, Refused: true, Hinted: true, Delay: 2 * time.Second}},
		"forwarded details":   {ours, nil, wire.Advice{Reason: reason, Hinted: true, Delay: time.Second}},
		"another code":        {with(codes.Internal, wire.Domain, reason), []string{"1"}, wire.Advice{Reason: reason, Hinted: true, Delay: time.Second}},
		"another domain":      {with(codes.Unavailable, "bank", reason), []string{"1"}, wire.Advice{Hinted: true, Delay: time.Second}},
		"a later reason":      {with(codes.Unavailable, wire.Domain, "NEW"), []string{"1"}, wire.Advice{Reason: "NEW", Hinted: true, Delay: time.Second}},
		"a repeated pushback": {ours, []string{"1", "1"}, wire.Advice{Reason: reason, Stop: true, Hinted: true, Delay: time.Second}},
		"no number":           {bare, []string{"soon"}, wire.Advice{Stop: true}},
		"zero":                {bare, []string{"0"}, wire.Advice{Hinted: true}},
		"past a Duration":     {bare, []string{"9223372036855"}, wire.Advice{Hinted: true, Delay: math.MaxInt64}},
		"past an int64":       {bare, []string{"99999999999999999999"}, wire.Advice{Hinted: true, Delay: math.MaxInt64}},
	} {
		if got := wire.Read(test.st, metadata.MD{wire.PushbackTrailer: test.pushback}); got != test.want {
			t.Errorf("%s: got %+v, want %+v", name, got, test.want)
		}
	}
}

func TestKeyHeaderName(t *testing.T) {
	for configured, want := range map[string]string{
		"": "idempotency-key", " X-Request_ID.2 ": "x-request_id.2",
		"my key": "", ":path": "", "clé": "", "grpc-key": "", "key-bin": "", "Content-Type": "", "host": "", "connection": "",
	} {
		if got, err := wire.KeyHeaderName(configured); got != want || (err != nil) != (want == "") {
			t.Errorf("%q: got %q and %v, want %q", configured, got, err, want)
		}
	}
}
