package idempotency

import (
	"context"
	"log/slog"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/grpcguard/grpcguard/interceptors/internal/methods"
	"github.com/grpcguard/grpcguard/internal/effect"
	"github.com/grpcguard/grpcguard/internal/refusal"
	"github.com/grpcguard/grpcguard/internal/warn"
	"github.com/grpcguard/grpcguard/internal/wire"
)

// unkeyed serves a unary call that is not deduplicated. Its client may be a keyed handler,
// which frees its own key on a plain rejection, so one that follows a write must say so.
func (i *Interceptor) unkeyed(ctx context.Context, m *methods.Method, req any, handler grpc.UnaryHandler) (any, error) {
	if !m.Reads() {
		ctx, _ = effect.Watch(ctx)
	}
	reply, err := handler(ctx, req)
	if err == nil {
		return reply, nil
	}
	sent := i.unrecorded(ctx, m, err)
	switch f := failureOf(ctx, err); {
	case m.Reads() || wire.Own(err) || !wire.Rejects(statusOf(sent).Code()):
	case f.says == effect.NotDone:
	case f.says != effect.Final && !f.rejects():
		wire.SetOutcome(ctx, wire.InDoubt)
	case f.says == effect.Final || f.wrote || m.Strict:
		wire.SetStop(ctx)
	}
	return reply, sent
}

// StreamServerInterceptor returns the interceptor for streams. They are not deduplicated,
// so it refuses a key on one that writes. A proxy's calls pass through as they are.
func (i *Interceptor) StreamServerInterceptor() grpc.StreamServerInterceptor {
	return func(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		ctx, m := stream.Context(), i.methods.Get(info.FullMethod)
		switch {
		case proxied(srv, info, m):
			return handler(srv, stream)
		case m.Writes() && !m.Safe() && len(metadata.ValueFromIncomingContext(ctx, i.keyHeader)) > 0:
			return wire.Refuse(ctx, refusal.Stop(refusal.KeyInvalid, wire.ErrKeyOnStream.Error()))
		}
		return i.unrecorded(ctx, m, handler(srv, stream))
	}
}

// proxied reports whether a stream may be a call that is relayed to another server, whose
// business its key and its refusals are. A proxy serves every method as a two-way stream,
// whatever the method's proto says, and usually as grpc.UnknownServiceHandler, with no service.
func proxied(srv any, info *grpc.StreamServerInfo, m *methods.Method) bool {
	declaredTwoWay := m.Descriptor != nil && m.Descriptor.IsStreamingClient() && m.Descriptor.IsStreamingServer()
	return srv == nil || info.IsClientStream && info.IsServerStream && !declaredTwoWay
}

// unrecorded is outbound for a handler whose trailers went straight to the transport. grpc-go
// cannot take a trailer back, but a second pushback voids the first: every client then stops.
func (i *Interceptor) unrecorded(ctx context.Context, m *methods.Method, err error) error {
	if err == nil || wire.Own(err) {
		return err
	}
	var trailer metadata.MD
	if stream, ok := grpc.ServerTransportStreamFromContext(ctx).(interface{ Trailer() metadata.MD }); ok {
		trailer = stream.Trailer()
	}
	foreign, err := i.outbound(ctx, err, trailer)
	if foreign && (!m.Safe() || len(trailer[wire.PushbackTrailer]) > 0) {
		wire.SetStop(ctx)
	}
	return err
}

// outbound returns a handler's error as its client may see it, and reports whether it, or the
// handler's trailer, held another server's refusal. Only the log gets that refusal.
func (i *Interceptor) outbound(ctx context.Context, err error, trailer metadata.MD) (foreign bool, _ error) {
	own := wire.Disown(statusOf(err), trailer)
	if own == nil {
		return false, effect.Unmark(err)
	}
	method, _ := grpc.Method(ctx)
	i.log.Warn(ctx, "idempotency: a handler passed on another server's refusal", warn.Err(err), slog.String("method", i.methods.Get(method).Name))
	return true, own.Err()
}
