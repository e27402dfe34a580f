// Package grpctest runs a real gRPC server and its clients over in-memory
// connections, which work inside a testing/synctest bubble.
package grpctest

import (
	"context"
	"net"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/test/bufconn"

	"github.com/grpcguard/grpcguard/internal/testkit/grpctest/testpb"
)

// Server serves a Service and the health service until the test ends.
type Server struct {
	// GRPC is the server itself.
	GRPC *grpc.Server

	t        testing.TB
	listener *bufconn.Listener

	mu    sync.Mutex
	conns []net.Conn
}

// Start starts a server. At the end of the test it stops, and waits for its handlers.
func Start(t testing.TB, service Service, opts ...grpc.ServerOption) *Server {
	return Serve(t, func(server *grpc.Server) {
		testpb.RegisterTestServer(server, service)
		grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	}, opts...)
}

// Serve is Start for whatever services register adds.
func Serve(t testing.TB, register func(*grpc.Server), opts ...grpc.ServerOption) *Server {
	server := grpc.NewServer(append([]grpc.ServerOption{grpc.WaitForHandlers(true)}, opts...)...)
	s := &Server{GRPC: server, t: t, listener: bufconn.Listen(1 << 20)}
	register(server)
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(s.listener) }) // It fails only if Stop came first.
	t.Cleanup(func() {
		server.Stop()
		serving.Wait()
	})
	return s
}

// Target is the address to dial with DialOptions.
const Target = "passthrough:///grpctest"

// DialOptions returns the options that reach the server, followed by opts.
func (s *Server) DialOptions(opts ...grpc.DialOption) []grpc.DialOption {
	return append([]grpc.DialOption{
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(s.dial),
	}, opts...)
}

// Conn returns a connection that closes at the end of the test.
func (s *Server) Conn(opts ...grpc.DialOption) *grpc.ClientConn {
	s.t.Helper()
	conn, err := grpc.NewClient(Target, s.DialOptions(opts...)...)
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() { conn.Close() })
	return conn
}

// Client returns a client of the test service on a new connection.
func (s *Server) Client(opts ...grpc.DialOption) testpb.TestClient {
	s.t.Helper()
	return testpb.NewTestClient(s.Conn(opts...))
}

// Cut breaks every open connection, as a network fault would. Clients can reconnect.
func (s *Server) Cut() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, conn := range s.conns {
		_ = conn.Close()
	}
	s.conns = nil
}

func (s *Server) dial(ctx context.Context, _ string) (net.Conn, error) {
	conn, err := s.listener.DialContext(ctx)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.conns = append(s.conns, conn)
	return conn, nil
}
