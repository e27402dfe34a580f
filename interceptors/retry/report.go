package retry

import (
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
)

// report is what grpc-go tells of one attempt. It fills trailer and peer if it
// opened a stream at any point, its own retries included. rpcs counts the RPCs
// that it ended, and is 1 unless a later interceptor dropped our options,
// answered by itself or made several.
type report struct {
	header, trailer metadata.MD
	peer            peer.Peer
	rpcs            int
}

// collect appends the options that fill what judging needs.
func (r *report) collect(opts []grpc.CallOption) []grpc.CallOption {
	return append(opts, grpc.Trailer(&r.trailer), grpc.Peer(&r.peer), grpc.OnFinish(func(error) { r.rpcs++ }))
}

// deliver fills the variables that the caller's options point to.
func (r *report) deliver(opts []grpc.CallOption) {
	for _, opt := range opts {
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

// isolated returns a copy of opts through which no attempt can reach those variables.
func isolated(opts []grpc.CallOption) []grpc.CallOption {
	return slices.DeleteFunc(slices.Clone(opts), wantsReport)
}

func wantsReport(opt grpc.CallOption) bool {
	switch opt.(type) {
	case grpc.HeaderCallOption, grpc.TrailerCallOption, grpc.PeerCallOption:
		return true
	}
	return false
}
