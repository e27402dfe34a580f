package wire

import (
	"slices"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	spb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
)

// DetailsTrailer holds a status with its details. grpc-go leaves it among the trailers that a client
// reads, so a handler that passes those on passes on the other server's whole status.
const DetailsTrailer = "grpc-status-details-bin"

// displacer is a detail that says little. Any detail makes grpc-go drop a DetailsTrailer that a handler set.
var displacer = pack(&errdetails.DebugInfo{Detail: "the server's log has the cause"})

// Disown returns what to send in the place of a handler's status, if that status or the handler's
// trailer holds another server's refusal, and otherwise nil. The refusal's reason, code and advice
// were about another call and another key, so to our own client it is a failure of the server.
// Only the wait that it asks for is kept.
func Disown(st *status.Status, trailer metadata.MD) *status.Status {
	own := &spb.Status{Details: []*anypb.Any{displacer}}
	switch advice := Read(st, nil); {
	case advice.Reason.Transient():
		own.Code, own.Message = int32(codes.Unavailable), "a service that this call depends on is busy or unavailable"
		if advice.Hinted {
			own.Details = append(own.Details, retryInfo(advice.Delay))
		}
	case advice.Reason != "":
		own.Code, own.Message = int32(codes.Internal), "a service that this call depends on refused the server's request"
	case slices.ContainsFunc(trailer[DetailsTrailer], holdsRefusal):
		own = st.Proto()
		own.Details = append(own.Details, displacer)
	default:
		return nil
	}
	return status.FromProto(own)
}

func holdsRefusal(encoded string) bool {
	var st spb.Status
	return proto.Unmarshal([]byte(encoded), &st) == nil && Read(status.FromProto(&st), nil).Reason != ""
}
