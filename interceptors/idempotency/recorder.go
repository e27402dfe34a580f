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
)

var errHeaderSent = status.Error(codes.Internal, "idempotency: the response header was sent already")

// recorder stands between a handler and the transport, to record the metadata that the
// handler sets. The client may be gone by then, and the transport's errors are not passed
// on: a handler would return one after its work, and free its key.
type recorder struct {
	stream grpc.ServerTransportStream
	// withhold keeps the metadata from the transport. A Recovery's must wait, because
	// the call may yet end in a refusal or in the handler's own answer.
	withhold bool

	mu              sync.Mutex
	header, trailer []pair
	headerSent      bool
}

type pair struct{ key, value string }

// attach returns a context whose metadata goes to r.
func (r *recorder) attach(ctx context.Context) context.Context {
	if r.stream == nil { // The interceptor was called directly, not by a server.
		return ctx
	}
	return grpc.NewContextWithServerTransportStream(ctx, r)
}

// answer pairs a handler's reply, or its final error, with the metadata recorded so far.
func (r *recorder) answer(reply any, err error) (answer, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	a := answer{reply: reply, header: r.header, trailer: r.trailer}
	if marked, ok := errors.AsType[*dedupe.MarkedError](err); ok && marked.Final {
		a.reply, a.final, err = nil, statusOf(err), nil
	}
	return a, err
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
	r.header, r.headerSent = appendStorable(r.header, md), send
	switch {
	case r.withhold:
	case send:
		_ = r.stream.SendHeader(md)
	default:
		_ = r.stream.SetHeader(md)
	}
	return nil
}

func (r *recorder) SetTrailer(md metadata.MD) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.trailer = appendStorable(r.trailer, md)
	if !r.withhold {
		_ = r.stream.SetTrailer(md)
	}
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
