package idempotency

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/interceptors/internal/methods"
	"github.com/grpcguard/grpcguard/interceptors/internal/permit"
	"github.com/grpcguard/grpcguard/interceptors/internal/protomsg"
	"github.com/grpcguard/grpcguard/internal/effect"
	"github.com/grpcguard/grpcguard/internal/wire"
)

var replayedHeader = metadata.MD{wire.ReplayedHeader: {"true"}}

// call is one keyed RPC. To dedupe.Do, its result is the handler's bare reply, or else an answer.
type call struct {
	from     *Interceptor
	method   *methods.Method
	answers  codec
	req      any
	handler  grpc.UnaryHandler
	recovery Recovery // Its handler is nil if the method has none.
	permit   permit.Holder
	sent     recorder // The handler's metadata.

	ran     bool // The handler was called.
	fate    fate
	failure failure // Set if the handler returned an error.
}

// serve runs the protocol, and answers the client.
func (c *call) serve(ctx context.Context, key dedupe.Key, fingerprint dedupe.Fingerprint) (any, error) {
	request := dedupe.Call[any]{
		Key: key, Fingerprint: fingerprint, Codec: c, Permit: c.permit, RerunSafe: c.method.RerunSafe,
		Strict: true, // A panic is no evidence that nothing happened.
	}
	if c.recovery.handler != nil {
		request.Recover = c.recover
	}
	returned := false
	defer func() {
		if !returned {
			c.panicked(ctx)
		}
		if !c.ran && c.permit != nil {
			c.permit.Skip()
		}
	}()
	got, err := dedupe.Do(ctx, c.from.deduper, request, c.work)
	returned = true

	switch {
	case got.Replayed:
		return c.replay(ctx, got.Value, err)
	case c.fate == undecided:
		return nil, refuse(ctx, err)
	case c.fate == overruled:
		return nil, refuse(ctx, dedupe.ErrOutcomeUnknown)
	case c.fate == superseded:
		return nil, refuse(ctx, dedupe.ErrInProgress)
	case c.failure.err == nil:
		c.sent.send(true)
		return got.Value, nil
	}
	return nil, c.fail(ctx, effect.InDoubt(err))
}

// work calls the handler, and tells dedupe.Do what is to become of the key.
func (c *call) work(ctx context.Context) (any, error) {
	c.ran = true
	reply, err := c.handler(c.sent.attach(ctx), c.req)
	if err == nil {
		c.fate = done
		return reply, nil
	}
	_ = dedupe.CheckLease(ctx) // If the lease is lost and a takeover is allowed, this ends ctx, and failureOf sees why.
	c.failure = failureOf(ctx, err)
	switch c.fate = c.failure.fate(c.method.Strict); c.fate {
	case done:
		return c.sent.answer(nil, statusOf(err)), nil
	case freed, overruled:
		return nil, dedupe.NotDone(err)
	}
	return nil, dedupe.Unknown(err)
}

// recover calls the method's Recovery. Its metadata reaches the client only as part of a replay.
func (c *call) recover(ctx context.Context) (any, error) {
	req, err := protomsg.Clone(c.req) // The handler may yet need it as it was.
	if err != nil {
		return nil, err
	}
	found := &recorder{stream: c.sent.stream, withhold: true}
	switch reply, err := c.recovery.handler(found.attach(ctx), req); {
	case err == nil:
		return found.answer(reply, nil), nil
	case effect.MarkOf(err) == effect.Final:
		return found.answer(nil, statusOf(err)), nil
	default:
		return nil, err
	}
}

// fail answers with the handler's error, and with trailers that say what has become of the key.
// dedupe.Do has the last word on doubt, since a goroutine of the handler's may have written after work looked.
func (c *call) fail(ctx context.Context, inDoubt bool) error {
	if !inDoubt && wire.Own(c.failure.err) && c.fate == freed {
		c.sent.send(true)
		return c.failure.err
	}
	foreign, err := c.from.outbound(ctx, c.failure.explained(), c.sent.trailerAsSet())
	stop := c.fate == done || inDoubt && !c.canGoOn()
	c.sent.send(!stop && !foreign)
	switch {
	case inDoubt:
		wire.SetOutcome(ctx, wire.InDoubt)
	case c.fate == freed:
		wire.SetOutcome(ctx, wire.NotDone)
	}
	if stop {
		wire.SetStop(ctx)
	}
	return err
}

// panicked is fail for a call whose error some interceptor further out will make.
func (c *call) panicked(ctx context.Context) {
	c.sent.send(false)
	wire.SetOutcome(ctx, wire.InDoubt)
	if !c.ran || !c.canGoOn() { // If it was not the handler that panicked, a retry would most likely panic too.
		wire.SetStop(ctx)
	}
}

// canGoOn reports whether a retry can get past an unknown outcome.
func (c *call) canGoOn() bool { return c.method.RerunSafe || c.recovery.handler != nil }

// replay sends an answer that this call's handler did not give. Setting metadata fails only when no client is left to read it.
func (c *call) replay(ctx context.Context, stored any, final error) (any, error) {
	a, _ := stored.(answer)
	if a.final != nil {
		final = a.final.Err()
	}
	_ = grpc.SetHeader(ctx, replayedHeader)
	_ = grpc.SetHeader(ctx, sendable(a.header, false))
	_ = grpc.SetTrailer(ctx, sendable(a.trailer, false))
	if final == nil {
		return a.reply, nil
	}
	wire.SetStop(ctx)
	_, err := c.from.outbound(ctx, final, nil)
	return nil, err
}

// Append implements dedupe.Codec. A bare reply, which pgstore.Commit is given too, is stored with the metadata that its handler has set so far.
func (c *call) Append(dst []byte, result any) ([]byte, error) {
	a, ok := result.(answer)
	if !ok {
		a = c.sent.answer(result, nil)
	}
	return c.answers.Append(dst, a)
}

// Decode implements dedupe.Codec.
func (c *call) Decode(data []byte) (any, error) { return c.answers.Decode(data) }
