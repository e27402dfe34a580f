package idempotency

import (
	"context"
	"errors"
	"strings"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/internal/methods"
	"github.com/grpcguard/grpcguard/internal/permit"
	"github.com/grpcguard/grpcguard/internal/wire"
)

var (
	replayedHeader = metadata.MD{wire.ReplayedHeader: {"true"}}
	errHeaderSent  = status.Error(codes.Internal, "idempotency: the response header was sent already")
)

// call is one keyed RPC. It stands between the handler and the transport, to record the
// metadata that the handler sets. The client may be gone by then, and the transport's
// errors are not passed on: a handler would return one after its work, and free its key.
type call struct {
	context.Context
	method *methods.Method
	stream grpc.ServerTransportStream
	permit permit.Holder

	ran      bool // The handler was called.
	returned bool // Nothing panicked.

	mu              sync.Mutex
	header, trailer []pair
	headerSent      bool
}

type pair struct{ key, value string }

type callContextKey struct{}

// TransportContext returns a context for grpc.SetSendCompressor and
// grpc.ClientSupportedCompressors, which refuse the context of a keyed call's handler.
// Metadata that is set through it is not replayed.
func TransportContext(ctx context.Context) context.Context {
	if c, ok := ctx.Value(callContextKey{}).(*call); ok {
		return grpc.NewContextWithServerTransportStream(ctx, c.stream)
	}
	return ctx
}

func (c *call) Value(key any) any {
	if key == (callContextKey{}) {
		return c
	}
	return c.Context.Value(key)
}

// handlerContext returns the context under which the call's metadata is recorded.
func (c *call) handlerContext() context.Context {
	if c.stream == nil { // The interceptor was called directly, not by a server.
		return c
	}
	return grpc.NewContextWithServerTransportStream(c, c)
}

func (c *call) end() {
	if !c.returned {
		wire.SetStop(c.Context) // A retry would most likely panic too.
	}
	if !c.ran && c.permit != nil {
		c.permit.Skip()
	}
}

// answer pairs a handler's reply, or its final error, with the metadata recorded so far.
func (c *call) answer(reply any, err error) (answer, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	a := answer{reply: reply, header: c.header, trailer: c.trailer}
	if marked, ok := errors.AsType[*dedupe.MarkedError](err); ok && marked.Final {
		a.reply, a.final, err = nil, statusOf(err), nil
	}
	return a, err
}

// replay sends a stored answer's metadata, unless a Recovery has just set it on this same call.
func (c *call) replay(a answer) {
	_ = grpc.SetHeader(c.Context, replayedHeader)
	if a.stored {
		_ = grpc.SetHeader(c.Context, toMetadata(a.header))
		_ = grpc.SetTrailer(c.Context, toMetadata(a.trailer))
	}
}

func (c *call) Method() string { return c.stream.Method() }

func (c *call) SetHeader(md metadata.MD) error { return c.setHeader(md, false) }

func (c *call) SendHeader(md metadata.MD) error { return c.setHeader(md, true) }

func (c *call) setHeader(md metadata.MD, send bool) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.headerSent {
		return errHeaderSent
	}
	c.header, c.headerSent = appendStorable(c.header, md), send
	if send {
		_ = c.stream.SendHeader(md)
	} else {
		_ = c.stream.SetHeader(md)
	}
	return nil
}

func (c *call) SetTrailer(md metadata.MD) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.trailer = appendStorable(c.trailer, md)
	_ = c.stream.SetTrailer(md)
	return nil
}

// appendStorable copies md, without credentials.
func appendStorable(pairs []pair, md metadata.MD) []pair {
	for key, values := range md {
		if strings.EqualFold(key, "authorization") || strings.EqualFold(key, "set-cookie") {
			continue
		}
		for _, value := range values {
			pairs = append(pairs, pair{key, value})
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
