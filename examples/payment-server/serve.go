package main

import (
	"context"
	"log/slog"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"

	paymentv1 "github.com/grpcguard/grpcguard/gen/payment/v1"
)

const (
	// grace is how long calls may go on after a signal.
	grace = 5 * time.Second
	// closeTimeout is how much longer the guards wait for outcomes to be stored.
	closeTimeout = 2 * time.Second
)

// serve adds health and reflection, and serves until ctx ends. Then it reports NOT_SERVING and drains.
func serve(ctx context.Context, server *grpc.Server, addr *net.TCPAddr) error {
	healthServer := health.NewServer()
	healthServer.SetServingStatus(paymentv1.PaymentService_ServiceDesc.ServiceName, healthv1.HealthCheckResponse_SERVING)
	healthv1.RegisterHealthServer(server, healthServer)
	reflection.Register(server)

	listener, err := net.ListenTCP("tcp", addr)
	if err != nil {
		return err
	}
	slog.Info("listening", "addr", listener.Addr())
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}

	slog.Info("stopping", "grace", grace)
	healthServer.Shutdown()
	drained := make(chan struct{})
	go func() {
		server.GracefulStop()
		close(drained)
	}()
	select {
	case <-drained:
	case <-time.After(grace): // A health watcher, for one, never leaves.
		go server.Stop() // It can block behind GracefulStop for as long as a handler runs.
	}
	return nil
}
