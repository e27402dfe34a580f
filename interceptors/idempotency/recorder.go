package idempotency

import (
	"context"
	"slices"
	"strings"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/grpcguard/grpcguard/internal/wire"
)

var errHeaderSent = status.Error(codes.Internal, "idempotency: the response header was sent already")

// recorder stands between a handler and the transport. It holds the metadata that the handler
// sets until it is known how the call ends, since the call may yet be answered with a refusal.
// The transport's errors are not passed on: the client may be gone, and a handler that returned
// such an error after its work would leave its key unknown.
type recorder struct {
	stream grpc.ServerTransportStream
	// withhold keeps even SendHeader from the transport.
	withhold bool

	mu              sync.Mutex
	header, trailer []pair
	headerSent      bool
}

type pair struct{ key, value string }

// TransportContext returns a context for grpc.SetSendCompressor and
// grpc.ClientSupportedCompressors, which refuse the context of a keyed call's handler.
// Metadata that is set through it is not replayed.
func TransportContext(ctx context.Context) context.Context {
	if r, ok := grpc.ServerTransportStreamFromContext(ctx).(*recorder); ok {
		return grpc.NewContextWithServerTransportStream(ctx, r.stream)
	}
	return ctx
}

// attach returns a context whose metadata goes to r.
func (r *recorder) attach(ctx context.Context) context.Context {
	if r.stream == nil { // The interceptor was called directly, not by a server.
		return ctx
	}
	return grpc.NewContextWithServerTransportStream(ctx, r)
}

// answer pairs a reply, or a final error, with the metadata recorded so far, but for credentials.
func (r *recorder) answer(reply any, final *status.Status) answer {
	r.mu.Lock()
	defer r.mu.Unlock()
	return answer{reply: reply, final: final, header: storable(r.header), trailer: storable(r.trailer)}
}

func storable(pairs []pair) []pair {
	return slices.DeleteFunc(slices.Clone(pairs), func(p pair) bool { return p.key == "authorization" || p.key == "set-cookie" })
}

func (r *recorder) trailerAsSet() metadata.MD {
	r.mu.Lock()
	defer r.mu.Unlock()
	return toMetadata(r.trailer)
}

// send passes the metadata to the transport, with or without a pushback that the handler set.
func (r *recorder) send(withPushback bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.header) > 0 && !r.headerSent {
		_ = r.stream.SetHeader(sendable(r.header, false))
	}
	if len(r.trailer) > 0 {
		_ = r.stream.SetTrailer(sendable(r.trailer, withPushback))
	}
}

func (r *recorder) Method() string { return r.stream.Method() }

func (r *recorder) SetHeader(md metadata.MD) error { return r.setHeader(md, false) }

func (r *recorder) SendHeader(md metadata.MD) error { return r.setHeader(md, true) }

func (r *recorder) setHeader(md metadata.MD, send bool) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.headerSent {
		return errHeaderSent
	}
	r.header, r.headerSent = appendPairs(r.header, md), send
	if send && !r.withhold {
		_ = r.stream.SendHeader(sendable(r.header, false))
	}
	return nil
}

func (r *recorder) SetTrailer(md metadata.MD) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.trailer = appendPairs(r.trailer, md)
	return nil
}

func appendPairs(pairs []pair, md metadata.MD) []pair {
	for key, values := range md {
		for _, value := range values {
			pairs = append(pairs, pair{strings.ToLower(key), value})
		}
	}
	return pairs
}

func toMetadata(pairs []pair) metadata.MD {
	if len(pairs) == 0 {
		return nil
	}
	md := metadata.MD{}
	for _, p := range pairs {
		md.Append(p.key, p.value)
	}
	return md
}

// sendable leaves out the names by which a server speaks of its own key and status.
// A handler can have them only from another server's answer.
func sendable(pairs []pair, withPushback bool) metadata.MD {
	md := toMetadata(pairs)
	delete(md, wire.ReplayedHeader)
	delete(md, wire.OutcomeTrailer)
	delete(md, wire.DetailsTrailer)
	if !withPushback {
		delete(md, wire.PushbackTrailer)
	}
	return md
}
