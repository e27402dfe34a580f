package idempotency

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/grpcguard/grpcguard/internal/methods"
	"github.com/grpcguard/grpcguard/internal/permit"
	"github.com/grpcguard/grpcguard/internal/wire"
)

var replayedHeader = metadata.MD{wire.ReplayedHeader: {"true"}}

// call is one keyed RPC.
type call struct {
	context.Context
	method *methods.Method
	permit permit.Holder
	sent   recorder // The handler's metadata.

	ran      bool // The handler was called.
	returned bool // Nothing panicked.
}

type callContextKey struct{}

// TransportContext returns a context for grpc.SetSendCompressor and
// grpc.ClientSupportedCompressors, which refuse the context of a keyed call's handler.
// Metadata that is set through it is not replayed.
func TransportContext(ctx context.Context) context.Context {
	if c, ok := ctx.Value(callContextKey{}).(*call); ok {
		return grpc.NewContextWithServerTransportStream(ctx, c.sent.stream)
	}
	return ctx
}

func (c *call) Value(key any) any {
	if key == (callContextKey{}) {
		return c
	}
	return c.Context.Value(key)
}

func (c *call) end() {
	if !c.returned {
		wire.SetStop(c.Context) // A retry would most likely panic too.
	}
	if !c.ran && c.permit != nil {
		c.permit.Skip()
	}
}

// replay sends the metadata of an answer that this call's handler did not give.
// It fails only when no client is left to read it.
func (c *call) replay(a answer) {
	_ = grpc.SetHeader(c.Context, replayedHeader)
	_ = grpc.SetHeader(c.Context, toMetadata(a.header))
	_ = grpc.SetTrailer(c.Context, toMetadata(a.trailer))
}
