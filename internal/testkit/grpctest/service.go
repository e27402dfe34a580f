package grpctest

import (
	"context"

	"google.golang.org/grpc"

	"github.com/grpcguard/grpcguard/internal/testkit/grpctest/testpb"
)

// Message is the request and the reply of every test method.
type Message = testpb.Message

// Handler answers a unary call. grpc.Method(ctx) tells which method was called.
type Handler func(ctx context.Context, req *Message) (*Message, error)

// Service implements the test service with one function for each shape of method.
// Where a function is nil, the method echoes its request.
type Service struct {
	testpb.UnimplementedTestServer
	// Unary serves every unary method.
	Unary Handler
	// Stream serves ReadStream and WriteStream.
	Stream func(req *Message, stream grpc.ServerStreamingServer[Message]) error
}

func (s Service) unary(ctx context.Context, req *Message) (*Message, error) {
	if s.Unary == nil {
		return req, nil
	}
	return s.Unary(ctx, req)
}

func (s Service) stream(req *Message, stream grpc.ServerStreamingServer[Message]) error {
	if s.Stream == nil {
		return stream.Send(req)
	}
	return s.Stream(req, stream)
}

// Undeclared calls Unary.
func (s Service) Undeclared(ctx context.Context, req *Message) (*Message, error) {
	return s.unary(ctx, req)
}

// Optional calls Unary.
func (s Service) Optional(ctx context.Context, req *Message) (*Message, error) {
	return s.unary(ctx, req)
}

// Required calls Unary.
func (s Service) Required(ctx context.Context, req *Message) (*Message, error) {
	return s.unary(ctx, req)
}

// Field calls Unary.
func (s Service) Field(ctx context.Context, req *Message) (*Message, error) {
	return s.unary(ctx, req)
}

// Costly calls Unary.
func (s Service) Costly(ctx context.Context, req *Message) (*Message, error) {
	return s.unary(ctx, req)
}

// Idempotent calls Unary.
func (s Service) Idempotent(ctx context.Context, req *Message) (*Message, error) {
	return s.unary(ctx, req)
}

// Read calls Unary.
func (s Service) Read(ctx context.Context, req *Message) (*Message, error) {
	return s.unary(ctx, req)
}

// ReadStream calls Stream.
func (s Service) ReadStream(req *Message, stream grpc.ServerStreamingServer[Message]) error {
	return s.stream(req, stream)
}

// WriteStream calls Stream.
func (s Service) WriteStream(req *Message, stream grpc.ServerStreamingServer[Message]) error {
	return s.stream(req, stream)
}

// Chat echoes the first message and ends the stream.
func (Service) Chat(stream grpc.BidiStreamingServer[Message, Message]) error {
	req, err := stream.Recv()
	if err != nil {
		return err
	}
	return stream.Send(req)
}
