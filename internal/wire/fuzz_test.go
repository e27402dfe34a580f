package wire_test

import (
	"math"
	"math/big"
	"regexp"
	"strings"
	"testing"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	spb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/grpcguard/grpcguard/internal/refusal"
	"github.com/grpcguard/grpcguard/internal/wire"
)

func FuzzKey(f *testing.F) {
	for _, key := range []string{"order-1", "", " ", "a\n", "é", "\x7f", strings.Repeat("k", 255), strings.Repeat("k", 256)} {
		f.Add(key, key)
		f.Add(key, key+" ")
	}
	syntax := regexp.MustCompile(`^[!-~]([ -~]{0,253}[!-~])?$`)
	f.Fuzz(func(t *testing.T, first, second string) {
		for _, values := range [][]string{{first}, {first, second}, {first, first, second}} {
			valid := syntax.MatchString(first) && values[len(values)-1] == first
			if key, err := wire.OneKey(values); (err == nil) != valid || valid && key != first {
				t.Errorf("%q gave %q, %v", values, key, err)
			}
		}
	})
}

func FuzzPushback(f *testing.F) {
	for _, seed := range []string{"0", "250", "+7", "-1", "-0", "", " 5", "1.5", "0x10", "1_0", "9223372036855", "99999999999999999999", "-99999999999999999999", "99999999999999999999x"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, pushback string) {
		want := wire.Advice{Stop: true}
		if got := wire.Read(nil, metadata.MD{wire.PushbackTrailer: {pushback, pushback}}); got != want {
			t.Errorf("repeated: got %+v, want %+v", got, want)
		}
		if millis, ok := new(big.Int).SetString(pushback, 10); ok && millis.Sign() >= 0 {
			want = wire.Advice{Hinted: true, Delay: math.MaxInt64}
			if nanos := millis.Mul(millis, big.NewInt(1e6)); nanos.IsInt64() {
				want.Delay = time.Duration(nanos.Int64())
			}
		}
		if got := wire.Read(nil, metadata.MD{wire.PushbackTrailer: {pushback}}); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	})
}

func FuzzDetails(f *testing.F) {
	refused := status.Convert(wire.Refuse(f.Context(), refusal.Hint(refusal.RateLimited, "wait", time.Second))).Proto()
	info, retry := refused.GetDetails()[0], refused.GetDetails()[1]
	f.Add(refused.GetCode(), info.GetValue(), retry.GetValue())
	f.Add(int32(codes.Internal), info.GetValue(), []byte("\x0a\x0b\x08\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"))
	f.Add(refused.GetCode(), []byte("\x0a\x0cRATE_LIMITED\x12\x05other"), []byte("\x0a\x0a\x08\xff\xff\xff\xff\xff\xff\xff\xff\x7f"))
	f.Add(int32(-1), []byte("\xff"), []byte("\xff"))
	f.Fuzz(func(t *testing.T, code int32, errorInfo, retryInfo []byte) {
		st := status.FromProto(&spb.Status{Code: code, Details: []*anypb.Any{
			{TypeUrl: info.GetTypeUrl(), Value: errorInfo}, {TypeUrl: retry.GetTypeUrl(), Value: retryInfo},
		}})
		var (
			want    wire.Advice
			decoded errdetails.ErrorInfo
			delay   errdetails.RetryInfo
		)
		if proto.Unmarshal(errorInfo, &decoded) == nil && decoded.GetDomain() == wire.Domain {
			want.Reason = refusal.Reason(decoded.GetReason())
		}
		if proto.Unmarshal(retryInfo, &delay) == nil {
			want.Hinted, want.Delay = true, max(delay.GetRetryDelay().AsDuration(), 0)
		}
		if got := wire.Read(st, nil); got != want {
			t.Errorf("details alone prove no refusal: got %+v, want %+v", got, want)
		}
		want.Hinted, want.Delay = true, max(want.Delay, 5*time.Millisecond)
		want.Refused = want.Reason.Known() && status.Code(wire.Refuse(t.Context(), refusal.Stop(want.Reason, ""))) == st.Code()
		if got := wire.Read(st, metadata.Pairs(wire.PushbackTrailer, "5")); got != want {
			t.Errorf("with a pushback: got %+v, want %+v", got, want)
		}
	})
}
