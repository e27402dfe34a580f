package retry

import (
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
)

// report is what grpc-go tells of one attempt, apart from its error.
type report struct {
	header, trailer metadata.MD
	peer            peer.Peer

	// rpcs counts the RPCs that grpc-go finished for the attempt. For a unary attempt it is
	// 1, unless a later interceptor dropped our options, answered by itself or made several
	// RPCs. Streams are not counted: see streamAttempt.close.
	rpcs int
}

// collectors returns the options that make a unary RPC fill r. They leave out the header,
// which no verdict needs.
func (r *report) collectors() []grpc.CallOption {
	return []grpc.CallOption{grpc.Trailer(&r.trailer), grpc.Peer(&r.peer), grpc.OnFinish(func(error) { r.rpcs++ })}
}

// unsent reports whether there is proof that no server saw the attempt. grpc-go fills the
// trailer and the peer if it opened a stream at any point, its own retries included. Empty
// ones prove nothing unless our options reached exactly one RPC.
func (r *report) unsent() bool {
	return r.rpcs == 1 && r.trailer == nil && r.peer.Addr == nil
}

// deliver copies r to the variables that the caller gave to grpc.Header, grpc.Trailer and grpc.Peer.
func (r *report) deliver(outputs []grpc.CallOption) {
	for _, opt := range outputs {
		switch opt := opt.(type) {
		case grpc.HeaderCallOption:
			*opt.HeaderAddr = r.header
		case grpc.TrailerCallOption:
			*opt.TrailerAddr = r.trailer
		case grpc.PeerCallOption:
			*opt.PeerAddr = r.peer
		}
	}
}
