package wire

import (
	"context"
	"math"
	"math/rand/v2"
	"strconv"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	spb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"
)

// maxHint is the longest delay that the pushback trailer, a signed 32-bit count of milliseconds, holds.
const maxHint = math.MaxInt32 * time.Millisecond

var (
	stopTrailer = metadata.MD{PushbackTrailer: {"-1"}}

	// errorInfos is packed once, because a server refuses most when it can least afford to.
	errorInfos = func() map[Reason]*anypb.Any {
		infos := make(map[Reason]*anypb.Any, len(reasonCodes))
		for reason := range reasonCodes {
			infos[reason] = pack(&errdetails.ErrorInfo{Domain: Domain, Reason: string(reason)})
		}
		return infos
	}()
)

// Hint refuses the call in ctx and tells its client to come back after delay.
// The message says what the client should do, and holds no internals.
func Hint(ctx context.Context, reason Reason, message string, delay time.Duration) error {
	millis := (min(max(delay, 1), maxHint) + time.Millisecond - 1) / time.Millisecond
	setTrailer(ctx, metadata.MD{PushbackTrailer: {strconv.FormatInt(int64(millis), 10)}})
	retryInfo := &errdetails.RetryInfo{RetryDelay: durationpb.New(time.Duration(int64(millis) * int64(time.Millisecond)))}
	return refusal(reason, message, errorInfos[reason], pack(retryInfo))
}

// Stop refuses the call in ctx and tells its client not to retry.
func Stop(ctx context.Context, reason Reason, message string) error {
	SetStop(ctx)
	return refusal(reason, message, errorInfos[reason])
}

// SetStop tells the client of the call in ctx not to retry, however the call ends.
func SetStop(ctx context.Context) { setTrailer(ctx, stopTrailer) }

// Spread returns a delay from d to twice d, so that clients refused together do not return together.
func Spread(d time.Duration) time.Duration { return d + rand.N(d+1) }

func setTrailer(ctx context.Context, md metadata.MD) {
	_ = grpc.SetTrailer(ctx, md) // It fails only when no client is left to read it.
}

func refusal(reason Reason, message string, details ...*anypb.Any) error {
	return status.ErrorProto(&spb.Status{Code: int32(reasonCodes[reason]), Message: message, Details: details})
}

func pack(detail proto.Message) *anypb.Any {
	packed, err := anypb.New(detail)
	if err != nil {
		panic(err) // Only invalid UTF-8 fails, and the details hold constants.
	}
	return packed
}
