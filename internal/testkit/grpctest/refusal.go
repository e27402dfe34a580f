package grpctest

import (
	"testing"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/grpcguard/grpcguard/internal/refusal"
	"github.com/grpcguard/grpcguard/internal/wire"
)

// WantHint checks that a call was refused for reason, with the same delay in its
// RetryInfo and its trailer, and returns the delay.
func WantHint(t testing.TB, err error, trailer metadata.MD, reason refusal.Reason) time.Duration {
	t.Helper()
	advice := wantRefusal(t, err, trailer, reason)
	var inDetails time.Duration
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.RetryInfo); ok {
			inDetails = info.GetRetryDelay().AsDuration()
		}
	}
	if inTrailer := wire.Read(nil, trailer).Delay; advice.Stop || inTrailer <= 0 || inTrailer != inDetails {
		t.Errorf("%s: RetryInfo says %v and the trailer %q, want one positive delay", reason, inDetails, trailer[wire.PushbackTrailer])
	}
	return advice.Delay
}

// WantStop checks that a call was refused for reason, and told not to retry.
func WantStop(t testing.TB, err error, trailer metadata.MD, reason refusal.Reason) {
	t.Helper()
	if advice := wantRefusal(t, err, trailer, reason); !advice.Stop || advice.Hinted {
		t.Errorf("%s: got %+v, want stop and no hint", reason, advice)
	}
}

func wantRefusal(t testing.TB, err error, trailer metadata.MD, reason refusal.Reason) wire.Advice {
	t.Helper()
	advice := wire.Read(status.Convert(err), trailer)
	if advice.Reason != reason || !advice.Refused {
		t.Errorf("got %v (%+v), want the refusal %s", err, advice, reason)
	}
	return advice
}
