package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/grpcguard/grpcguard/interceptors/caller"
	"github.com/grpcguard/grpcguard/interceptors/idempotency"
	"github.com/grpcguard/grpcguard/internal/testkit/grpctest/testpb"
)

const messageTime = 200 * time.Millisecond

// A shape makes a message of about so many bytes.
type shape func(bytes int) (*testpb.Message, error)

func flatMessage(bytes int) (*testpb.Message, error) {
	return &testpb.Message{Data: make([]byte, bytes)}, nil
}

func mapMessage(bytes int) (*testpb.Message, error) {
	const width, entryBytes = 12, 30
	m, names := &testpb.Message{Labels: map[string]string{}}, randomKeys(bytes/entryBytes, width)
	for i := range bytes / entryBytes {
		m.Labels[names.at(i)] = names.at(i)
	}
	return m, nil
}

// deepMessage is chains of up to 400 messages, side by side.
func deepMessage(bytes int) (*testpb.Message, error) {
	const maxDepth, levelBytes = 400, 20
	m := &testpb.Message{}
	for levels := bytes / levelBytes; levels > 0; levels -= maxDepth {
		var chain *testpb.Message
		for range min(levels, maxDepth) {
			chain = &testpb.Message{Text: "fifteen letters", Child: chain}
		}
		m.Children = append(m.Children, chain)
	}
	return m, nil
}

// anyMessage is a list of small messages, each packed in an Any.
func anyMessage(bytes int) (*testpb.Message, error) {
	const itemBytes = 100
	packed, err := anypb.New(&testpb.Message{Data: make([]byte, 50)})
	m := &testpb.Message{}
	for range bytes / itemBytes {
		m.Children = append(m.Children, &testpb.Message{Any: packed})
	}
	return m, err
}

func messageSizes() row {
	type cell struct {
		figure    figure
		bytes     int
		inRequest bool
	}
	var cells []cell
	s := &scene{about: fmt.Sprintf("duplicate calls straight into the idempotency interceptor, for %v each; "+
		"a fingerprint has the message as its request and an empty reply, and a replay the reverse", messageTime)}
	for _, kind := range []string{"fingerprint", "replay"} {
		for _, size := range []struct {
			name  string
			bytes int
		}{{"100 B", 100}, {"10 KB", 10_000}, {"4 MB", 4_000_000}} {
			f := figure(fmt.Sprintf("%s of %s, ns/byte", kind, size.name))
			cells, s.columns = append(cells, cell{f, size.bytes, kind == "fingerprint"}), append(s.columns, column{figure: f})
		}
	}
	variant := func(name string, build shape) side {
		return side{name, func(t *turn) error {
			for _, c := range cells {
				m, err := build(c.bytes)
				if err != nil {
					return err
				}
				req, reply := &testpb.Message{}, m
				if c.inRequest {
					req, reply = reply, req
				}
				each, err := timeDuplicates(t, req, reply)
				if err != nil {
					return fmt.Errorf("%s: %w", c.figure, err)
				}
				t.report(c.figure, float64(each)/float64(proto.Size(m)))
			}
			return nil
		}}
	}
	return row{name: "message-sizes", scene: s, variants: []side{
		variant("bytes", flatMessage), variant("a map", mapMessage), variant("deep nesting", deepMessage), variant("Any", anyMessage),
	}}
}

// timeDuplicates makes one call, and returns the time that each duplicate of it takes.
func timeDuplicates(t *turn, req, reply *testpb.Message) (time.Duration, error) {
	store, err := openMemoryStore(t)
	if err != nil {
		return 0, err
	}
	guard, err := idempotency.New(store, caller.SingleTenant(), idempotency.Config{})
	if err != nil {
		return 0, err
	}
	t.closeLater(guard)
	ctx := metadata.NewIncomingContext(context.Background(), metadata.Pairs("idempotency-key", "key"))
	ctx = grpc.NewContextWithServerTransportStream(ctx, noTransport{})
	intercept, info := guard.UnaryServerInterceptor(), &grpc.UnaryServerInfo{FullMethod: noTransport{}.Method()}
	runs, made := 0, []int{0}
	handler := grpc.UnaryHandler(func(context.Context, any) (any, error) { runs++; return reply, nil })
	var got any
	call := func(_, _ int) (err error) {
		got, err = intercept(ctx, req, info, handler)
		return err
	}
	if err := call(0, 0); err != nil {
		return 0, err
	}
	elapsed, _, err := t.timed(func() error { return drive(made, messageTime, unlimited, call) })
	if m, _ := got.(proto.Message); err == nil && (runs != 1 || !proto.Equal(m, reply)) {
		err = errors.New("a duplicate did not get the first call's reply")
	}
	return elapsed / time.Duration(made[0]), err
}

// noTransport drops a call's headers and trailers.
type noTransport struct{}

func (noTransport) Method() string               { return testpb.Test_Required_FullMethodName }
func (noTransport) SetHeader(metadata.MD) error  { return nil }
func (noTransport) SendHeader(metadata.MD) error { return nil }
func (noTransport) SetTrailer(metadata.MD) error { return nil }
