package guard

import (
	"log/slog"

	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/grpcguard/grpcguard/internal/effect"
	"github.com/grpcguard/grpcguard/internal/refusal"
	"github.com/grpcguard/grpcguard/internal/warn"
	"github.com/grpcguard/grpcguard/internal/wire"
)

// unkeyed serves a unary call that is not deduplicated. Its client may be a keyed handler,
// which frees its own key on a plain rejection, so one that follows a write must say so.
func (k *keys) unkeyed(c *Call, req any, handler Handler) {
	ctx, a := c.ctx, &c.Answer
	if c.method.Writes() {
		ctx, _ = effect.Watch(ctx)
	}
	var err error
	a.Reply, err = handler(ctx, req)
	if k.answerUnrecorded(c, err); !c.method.Writes() || wire.Own(err) || !wire.Rejects(status.Code(a.Err)) {
		return
	}
	switch f := failureOf(ctx, err); {
	case f.says == effect.NotDone:
	case f.says != effect.Final && !f.rejects():
		a.Outcome = wire.InDoubt
	case f.says == effect.Final || f.wrote || c.method.Strict:
		a.Stop = true
	}
}

// stream refuses a key on a stream that writes, which the key would not protect.
func (k *keys) stream(c *Call, handler func() error) {
	if c.method.Writes() && !c.method.Safe() && len(c.transport.Header(c.ctx, k.header)) > 0 {
		c.Answer.Refusal = refusal.Stop(refusal.KeyInvalid, wire.ErrKeyOnStream.Error())
		return
	}
	k.answerUnrecorded(c, handler())
}

// answerUnrecorded is answerError for a handler whose trailers went straight to the transport.
// They cannot be taken back, but a second pushback voids the first: every client then stops.
func (k *keys) answerUnrecorded(c *Call, err error) {
	if c.Answer.Err = err; err == nil || wire.Own(err) {
		return
	}
	trailer := c.transport.Trailer(c.ctx)
	foreign := k.answerError(c, err, trailer)
	c.Answer.Stop = foreign && (!c.method.Safe() || len(trailer[wire.PushbackTrailer]) > 0)
}

// answerError answers with a handler's error, as its client may see it. It reports whether that
// error, or the handler's trailer, held another server's refusal, which only the log gets.
func (k *keys) answerError(c *Call, err error, trailer metadata.MD) (foreign bool) {
	own := wire.Disown(statusOf(err), trailer)
	if own == nil {
		c.Answer.Err = effect.Unmark(err)
		return false
	}
	k.log.Warn(c.ctx, "idempotency: a handler passed on another server's refusal", warn.Err(err), slog.String("method", c.method.Name))
	c.Answer.Err = own.Err()
	return true
}
