package retry

import (
	"context"

	"google.golang.org/grpc"
)

// passThrough opens a stream that is not retried, with the caller's options as they are. We
// don't see how such a stream ends, so unless it fails to open, it counts as a write of the
// deduplicated handler that made it.
func (i *Interceptor) passThrough(ctx context.Context, c *call, desc *grpc.StreamDesc, cc *grpc.ClientConn, streamer grpc.Streamer, opts []grpc.CallOption) (_ grpc.ClientStream, err error) {
	if c.method.Writes() && !c.method.Safe() {
		if ctx, err = c.attachStreamKey(ctx, i.keyHeader); err != nil {
			return nil, badKey(err)
		}
	}
	writes := c.beginWrite(ctx)
	a := c.beginAttempt(ctx)
	stream, err := streamer(a.ctx, desc, cc, c.name, opts...)
	if a.end(err) != nil { // The caller gets the bare error, since no attempt follows.
		writes.Retract()
	}
	return stream, err
}
