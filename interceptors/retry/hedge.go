package retry

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc"

	"github.com/grpcguard/grpcguard/backoff"
	"github.com/grpcguard/grpcguard/interceptors/internal/protomsg"
	"github.com/grpcguard/grpcguard/observe"
)

// mayHedge leaves out IDEMPOTENT methods, which are writes: a loser that its
// server has yet to run could land after the caller's next write, and undo it.
// Only protobuf messages are known to be safe to share and to copy.
func (c *call) mayHedge(req, reply any) bool {
	return c.method.Reads() && c.key == "" && protomsg.Is(req) && protomsg.Is(reply)
}

// hedged is what one attempt of a hedged call has to itself.
type hedged struct {
	report
	reply any
}

// hedge makes attempts that may overlap. All have ended when backoff.Hedge
// returns, so they can share the request, and the first can use the caller's reply.
func (i *Interceptor) hedge(ctx context.Context, c *call, retrier *backoff.Retrier, delay time.Duration, req, reply any, to target) error {
	empty := protomsg.New(reply) // The first attempt may be filling reply when a later one needs its type.
	hedging := backoff.Hedging{Delay: delay, OnHedge: func(ctx context.Context, sent bool) {
		if sent {
			i.observe(ctx, observe.Hedged, c)
		} else {
			i.observe(ctx, observe.BudgetSpent, c)
		}
	}}
	winner, err := backoff.Hedge(ctx, retrier, hedging, func(ctx context.Context, attempt int) (*hedged, error) {
		a := &hedged{reply: reply}
		if attempt > 1 {
			a.reply = protomsg.New(empty)
		}
		opts := append(a.collect(isolated(c.opts)), grpc.Header(&a.header))
		if err := to.invoker(ctx, c.name, req, a.reply, to.cc, opts...); err != nil {
			return nil, c.judge(ctx, &a.report, err)
		}
		return a, nil
	})
	if err != nil {
		if last, attempted := errors.AsType[*attemptError](err); attempted {
			last.report.deliver(c.opts)
		}
		return err
	}
	if winner.reply != reply {
		if err := protomsg.Copy(reply, winner.reply); err != nil {
			return &backoff.Error{Attempts: 1, Last: c.judge(ctx, &winner.report, err), Stop: backoff.ErrPermanent}
		}
	}
	winner.deliver(c.opts)
	return nil
}
