package retry

import (
	"context"
	"errors"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/grpcguard/grpcguard/backoff"
	"github.com/grpcguard/grpcguard/interceptors/internal/protomsg"
	"github.com/grpcguard/grpcguard/observe"
)

// mayHedge reports whether the call's attempts should overlap. An IDEMPOTENT method does not
// qualify, because it writes: a losing attempt could reach its handler after the caller's
// next write, and undo it. The messages must be protobuf, since no other kind is known to be
// safe to share between goroutines and to copy.
func (u unaryCall) mayHedge() bool {
	return u.opts.hedgeDelay > 0 && u.method.Reads() && u.key == "" && protomsg.Is(u.req) && protomsg.Is(u.reply)
}

// hedge makes attempts that may overlap, so each has a reply and a report of its own, and the
// caller gets those of the attempt that decides the call. backoff.Hedge returns only when all
// have ended, so they can share the request, and the first can use the caller's reply.
func (i *Interceptor) hedge(ctx context.Context, u unaryCall, retrier *backoff.Retrier) error {
	type answer struct {
		attempt *attempt
		reply   any
	}
	// Later attempts take the reply's type from this, since the first may be writing to u.reply.
	empty := protomsg.New(u.reply)
	hedging := backoff.Hedging{Delay: u.opts.hedgeDelay, OnHedge: func(ctx context.Context, sent bool) {
		if sent {
			i.observe(ctx, observe.Hedged, u.call)
		} else {
			i.observe(ctx, observe.BudgetSpent, u.call)
		}
	}}
	winner, err := backoff.Hedge(ctx, retrier, hedging, func(ctx context.Context, number int) (answer, error) {
		reply := u.reply
		if number > 1 {
			reply = protomsg.New(empty)
		}
		var header metadata.MD
		a, err := u.send(ctx, reply, grpc.Header(&header))
		a.report.header = header
		return answer{a, reply}, err
	})
	if err != nil {
		if last, attempted := errors.AsType[*attemptError](err); attempted {
			last.attempt.report.deliver(u.opts.outputs)
		}
		return err
	}
	if winner.reply != u.reply {
		if err := protomsg.Copy(u.reply, winner.reply); err != nil {
			return &backoff.Error{Attempts: 1, Last: winner.attempt.fail(err), Stop: backoff.ErrPermanent}
		}
	}
	winner.attempt.report.deliver(u.opts.outputs)
	return nil
}
