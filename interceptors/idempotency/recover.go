package idempotency

import (
	"context"

	"google.golang.org/protobuf/protoadapt"

	"github.com/grpcguard/grpcguard/interceptors/internal/guard"
)

// Recoveries maps a method's full name, such as "/payment.v1.PaymentService/Charge", to its Recovery.
type Recoveries map[string]Recovery

// Recovery finds out how a call with an unknown outcome ended. Make one with Recover.
type Recovery = guard.Recovery

// Recover makes a Recovery of fn, which has the signature of the method's handler. Generated
// messages of both protobuf APIs are a protoadapt.MessageV1.
//
// One duplicate runs fn, under a new lease, when the outcome of its key is unknown. It looks
// at the real world, usually by dedupe.DerivedKey, and returns
//   - the reply, or an error marked with dedupe.Final, if the work was done;
//   - dedupe.ErrNotDone if it was not done and no longer can be: the handler then runs;
//   - any other error if it cannot tell: the duplicate gets OUTCOME_UNKNOWN.
//
// Headers and trailers that fn sets are stored and sent only in the first case.
func Recover[Req, Reply protoadapt.MessageV1](fn func(ctx context.Context, req Req) (Reply, error)) Recovery {
	return guard.NewRecovery(fn)
}
