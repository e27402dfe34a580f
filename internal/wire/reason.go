package wire

import "google.golang.org/grpc/codes"

// Reason is the reason in a refusal's google.rpc.ErrorInfo.
type Reason string

// The reasons for which a guarded server refuses a call.
const (
	RateLimited      Reason = "RATE_LIMITED"
	Overloaded       Reason = "OVERLOADED"
	StoreUnavailable Reason = "STORE_UNAVAILABLE"
	StoreFull        Reason = "STORE_FULL"
	KeyInProgress    Reason = "KEY_IN_PROGRESS"
	KeyMissing       Reason = "KEY_MISSING"
	KeyInvalid       Reason = "KEY_INVALID"
	KeyReused        Reason = "KEY_REUSED"
	ReplyNotKept     Reason = "REPLY_NOT_KEPT"
	OutcomeUnknown   Reason = "OUTCOME_UNKNOWN"
)

var reasonCodes = map[Reason]codes.Code{
	RateLimited:      codes.ResourceExhausted,
	Overloaded:       codes.Unavailable,
	StoreUnavailable: codes.Unavailable,
	StoreFull:        codes.Unavailable,
	KeyInProgress:    codes.Aborted,
	KeyMissing:       codes.InvalidArgument,
	KeyInvalid:       codes.InvalidArgument,
	KeyReused:        codes.FailedPrecondition,
	ReplyNotKept:     codes.AlreadyExists,
	OutcomeUnknown:   codes.Unknown,
}

// Known reports whether this version defines the reason.
func (r Reason) Known() bool {
	_, ok := reasonCodes[r]
	return ok
}

// ReportsRun reports whether the refusal says that a write under the same key is running, ran or
// may have run, though this attempt did not run it. After KEY_REUSED that may be the very same
// write, if the server's idea of an equal request has changed.
func (r Reason) ReportsRun() bool {
	return r == KeyInProgress || r == ReplyNotKept || r == OutcomeUnknown || r == KeyReused
}

// Transient reports whether a later attempt can get past the refusal.
func (r Reason) Transient() bool {
	code := reasonCodes[r]
	return code == codes.ResourceExhausted || code == codes.Unavailable || code == codes.Aborted
}

// Rejects reports whether a code is a rejection of the request, which as gRPC defines it means that nothing happened.
func Rejects(code codes.Code) bool {
	switch code {
	case codes.InvalidArgument, codes.NotFound, codes.AlreadyExists, codes.PermissionDenied,
		codes.FailedPrecondition, codes.OutOfRange, codes.Unauthenticated, codes.Unimplemented:
		return true
	}
	return false
}
