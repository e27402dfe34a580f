package idempotency

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/interceptors/caller"
	"github.com/grpcguard/grpcguard/interceptors/method"
	"github.com/grpcguard/grpcguard/internal/fingerprint"
	"github.com/grpcguard/grpcguard/internal/methods"
	"github.com/grpcguard/grpcguard/internal/permit"
	"github.com/grpcguard/grpcguard/internal/warn"
	"github.com/grpcguard/grpcguard/internal/wire"
)

// Interceptor deduplicates unary calls. It is safe for concurrent use.
type Interceptor struct {
	deduper    *dedupe.Deduper
	callerOf   caller.Func
	methods    methods.Table
	recoveries map[*methods.Method]Recovery
	keyHeader  string
	log        *warn.Logger
}

// New returns an Interceptor that keeps its records in store, and scopes keys by callerOf.
func New(store dedupe.Store, callerOf caller.Func, cfg Config) (_ *Interceptor, err error) {
	if callerOf == nil {
		return nil, errors.New("idempotency: the caller function is nil; if all callers may see each other's replies, pass caller.SingleTenant()")
	}
	i := &Interceptor{callerOf: callerOf, log: warn.New(cfg.Dedupe.Logger)}
	if i.keyHeader, err = wire.KeyHeaderName(cfg.KeyHeader); err != nil {
		return nil, fmt.Errorf("idempotency: Config.KeyHeader: %w", err)
	}
	if i.methods, err = methods.Load(cfg.Methods); err != nil {
		return nil, fmt.Errorf("idempotency: Config.Methods: %w", err)
	}
	if i.recoveries, err = cfg.Recover.resolve(i.methods); err != nil {
		return nil, fmt.Errorf("idempotency: Config.Recover: %w", err)
	}
	if i.deduper, err = dedupe.New(store, cfg.Dedupe); err != nil {
		return nil, fmt.Errorf("idempotency: %w", err)
	}
	return i, nil
}

// Deduper returns the Deduper behind the interceptor, for an operator's calls.
// A key's Method is the RPC's full name, with its leading slash.
func (i *Interceptor) Deduper() *dedupe.Deduper { return i.deduper }

// Close closes the Deduper. Call it after the server has stopped, and before closing the store.
func (i *Interceptor) Close() error { return i.deduper.Close() }

// UnaryServerInterceptor returns the interceptor. Streams are not deduplicated.
func (i *Interceptor) UnaryServerInterceptor() grpc.UnaryServerInterceptor { return i.intercept }

func (i *Interceptor) intercept(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	m := i.methods.Get(info.FullMethod)
	message, _ := req.(proto.Message)
	key, err := i.keyOf(ctx, m, message)
	if err == nil && key == "" {
		reply, err := handler(ctx, req)
		return reply, unmark(err)
	}

	c := &call{Context: ctx, method: m, permit: permit.FromContext(ctx)}
	c.sent.stream = grpc.ServerTransportStreamFromContext(ctx)
	defer c.end()
	var got dedupe.Result[answer]
	if err == nil {
		got, err = i.do(c, dedupe.Key{Method: info.FullMethod, Name: key}, message, handler)
	}
	c.returned = true

	switch {
	case err != nil:
		return nil, unmark(err)
	case got.Replayed:
		c.replay(got.Value)
	}
	if got.Value.final != nil {
		return nil, got.Value.final.Err()
	}
	return got.Value.reply, nil
}

// keyOf returns the call's key, or "" if it is not to be deduplicated.
func (i *Interceptor) keyOf(ctx context.Context, m *methods.Method, req proto.Message) (key string, err error) {
	if m.Level == method.NoSideEffects {
		return "", nil
	}
	values := metadata.ValueFromIncomingContext(ctx, i.keyHeader)
	if m.KeyFieldNumber != 0 && req != nil {
		fields := req.ProtoReflect()
		if inField := fields.Get(fields.Descriptor().Fields().ByNumber(m.KeyFieldNumber)).String(); inField != "" {
			values = append(values, inField)
		}
	}
	if len(values) == 0 && m.Key != method.KeyRequired {
		return "", nil
	}
	if len(values) == 0 {
		return "", wire.Stop(ctx, wire.KeyMissing, "this method needs an idempotency key: "+i.howToSend(m))
	}
	if key, err = wire.OneKey(values); err != nil {
		return "", wire.Stop(ctx, wire.KeyInvalid, err.Error()+": "+i.howToSend(m))
	}
	return key, nil
}

func (i *Interceptor) howToSend(m *methods.Method) string {
	where := "the " + i.keyHeader + " header"
	if m.KeyField != "" {
		where = "the " + m.KeyField + " field or " + where
	}
	return "send one key of 1 to 255 printable ASCII characters in " + where + ", and the same key with each retry"
}

// do fixes the record's id and fingerprint, before the handler can change the request, and runs the protocol.
func (i *Interceptor) do(c *call, key dedupe.Key, req proto.Message, handler grpc.UnaryHandler) (got dedupe.Result[answer], err error) {
	ctx, m := c.Context, c.method
	if key.Caller, err = i.callerOf(ctx); err != nil || key.Caller == "" {
		i.log.Warn(ctx, "idempotency: a keyed call has no named caller", warn.Err(err))
		return got, status.Error(codes.Unauthenticated, "a call with an idempotency key must be authenticated")
	}
	if req == nil {
		return got, wire.Stop(ctx, wire.KeyInvalid, "only protobuf requests can be deduplicated: call this method without a key")
	}
	sum, err := fingerprint.Sum(req.ProtoReflect(), m.Ignored)
	if err != nil {
		return got, wire.Stop(ctx, wire.KeyInvalid, err.Error()+", which is too deep for a call with an idempotency key")
	}

	recovery, recovers := i.recoveries[m]
	request := dedupe.Call[answer]{
		Key: key, Fingerprint: sum, Codec: codec{c}, Permit: c.permit,
		RerunSafe: m.RerunSafe, Strict: m.Strict,
	}
	if recovers {
		request.Recover = func(ctx context.Context) (answer, error) {
			found := &recorder{stream: c.sent.stream, withhold: true}
			return found.answer(recovery.handler(found.attach(ctx), proto.Clone(req)))
		}
	}
	got, err = dedupe.Do(c.sent.attach(c), i.deduper, request, func(ctx context.Context) (answer, error) {
		c.ran = true
		result, err := c.sent.answer(handler(ctx, req))
		return result, classify(err, m.Strict || recovers)
	})
	lostKey := errors.Is(err, dedupe.ErrInProgress) && errors.Is(err, dedupe.ErrNotOwner)
	if err != nil && !c.ran || lostKey {
		err = refusal(ctx, err)
	}
	return got, err
}
