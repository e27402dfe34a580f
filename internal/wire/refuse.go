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
	return &refusal{Status(reason, message, pack(retryInfo))}
}

// Stop refuses the call in ctx and tells its client not to retry.
func Stop(ctx context.Context, reason Reason, message string) error {
	SetStop(ctx)
	return &refusal{Status(reason, message)}
}

// SetStop tells the client of the call in ctx not to retry, however the call ends.
func SetStop(ctx context.Context) { setTrailer(ctx, stopTrailer) }

// SetOutcome tells the client of the call in ctx what is known of its handler.
func SetOutcome(ctx context.Context, outcome Outcome) {
	setTrailer(ctx, metadata.MD{OutcomeTrailer: {string(outcome)}})
}

// Spread returns a delay from d to twice d, so that clients refused together do not return together.
func Spread(d time.Duration) time.Duration { return d + rand.N(d+1) }

func setTrailer(ctx context.Context, md metadata.MD) {
	_ = grpc.SetTrailer(ctx, md) // It fails only when no client is left to read it.
}

// Status returns the status of a refusal.
func Status(reason Reason, message string, details ...*anypb.Any) *status.Status {
	details = append([]*anypb.Any{errorInfos[reason]}, details...)
	return status.FromProto(&spb.Status{Code: int32(reasonCodes[reason]), Message: message, Details: details})
}

// refusal is the error of a refusal that this process made. One from another server never has this type.
type refusal struct{ status *status.Status }

func (r *refusal) Error() string              { return r.status.String() }
func (r *refusal) GRPCStatus() *status.Status { return r.status }

// Own reports whether err is a refusal that a guard in this process made.
func Own(err error) bool {
	_, own := err.(*refusal) //nolint:errorlint // One that was wrapped has passed through other code, which may have done anything.
	return own
}

func pack(detail proto.Message) *anypb.Any {
	packed, err := anypb.New(detail)
	if err != nil {
		panic(err) // Only invalid UTF-8 fails, and the details hold constants.
	}
	return packed
}
