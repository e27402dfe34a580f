package idempotency

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/interceptors/caller"
	"github.com/grpcguard/grpcguard/interceptors/internal/fingerprint"
	"github.com/grpcguard/grpcguard/interceptors/internal/methods"
	"github.com/grpcguard/grpcguard/interceptors/internal/permit"
	"github.com/grpcguard/grpcguard/interceptors/internal/protomsg"
	"github.com/grpcguard/grpcguard/interceptors/method"
	"github.com/grpcguard/grpcguard/internal/refusal"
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

// UnaryServerInterceptor returns the interceptor for unary calls.
func (i *Interceptor) UnaryServerInterceptor() grpc.UnaryServerInterceptor { return i.intercept }

func (i *Interceptor) intercept(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	m, held := i.methods.Get(info.FullMethod), permit.FromContext(ctx)
	key, sum, err := i.identify(ctx, m, info.FullMethod, req)
	switch {
	case err != nil:
		if held != nil {
			held.Skip()
		}
		return nil, err
	case key.Name == "":
		return i.unkeyed(ctx, m, req, handler)
	}
	c := &call{from: i, method: m, req: req, handler: handler, recovery: i.recoveries[m], permit: held}
	c.answers = codec{method: m, fullMethod: info.FullMethod, server: info.Server}
	c.sent.stream = grpc.ServerTransportStreamFromContext(ctx)
	return c.serve(ctx, key, sum)
}

// identify fixes a call's key and fingerprint, before the handler can change the request.
// The key has no name if the call is not to be deduplicated.
func (i *Interceptor) identify(ctx context.Context, m *methods.Method, fullMethod string, req any) (key dedupe.Key, sum dedupe.Fingerprint, err error) {
	if m.Reads() {
		return key, sum, nil
	}
	values := metadata.ValueFromIncomingContext(ctx, i.keyHeader)
	if len(values) == 0 && !m.Keyed() {
		return key, sum, nil
	}
	view, viewErr := protomsg.View(req)
	if viewErr == nil && m.KeyFieldNumber != 0 {
		if field := view.Descriptor().Fields().ByNumber(m.KeyFieldNumber); field != nil && view.Get(field).String() != "" {
			values = append(values, view.Get(field).String())
		}
	}
	switch {
	case viewErr != nil && (len(values) > 0 || m.KeyFieldNumber != 0):
		i.log.Warn(ctx, "idempotency: a keyed call's request cannot be read as protobuf", warn.Err(viewErr))
		return key, sum, wire.Refuse(ctx, refusal.Stop(refusal.KeyInvalid, "only protobuf requests can be deduplicated, and the server does not decode this one as protobuf"))
	case len(values) == 0 && m.Key == method.KeyRequired:
		return key, sum, wire.Refuse(ctx, refusal.Stop(refusal.KeyMissing, "this method needs an idempotency key: "+i.howToSend(m)))
	case len(values) == 0:
		return key, sum, nil
	}

	key.Method = fullMethod
	if key.Name, err = wire.OneKey(values); err != nil {
		return key, sum, wire.Refuse(ctx, refusal.Stop(refusal.KeyInvalid, err.Error()+": "+i.howToSend(m)))
	}
	if key.Caller, err = i.callerOf(ctx); err != nil || key.Caller == "" {
		i.log.Warn(ctx, "idempotency: a keyed call has no named caller", warn.Err(err))
		return key, sum, status.Error(codes.Unauthenticated, "a call with an idempotency key must be authenticated")
	}
	if sum, err = fingerprint.Sum(view, m.Ignored); err != nil {
		return key, sum, wire.Refuse(ctx, refusal.Stop(refusal.KeyInvalid, err.Error()+", which is too much for a call with an idempotency key"))
	}
	return key, sum, nil
}

func (i *Interceptor) howToSend(m *methods.Method) string {
	where := "the " + i.keyHeader + " header"
	if m.KeyField != "" {
		where = "the " + m.KeyField + " field or " + where
	}
	return "send one key of 1 to 255 printable ASCII characters in " + where + ", and the same key with each retry"
}
