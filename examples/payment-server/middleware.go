package main

import (
	"context"
	"log/slog"
	"strings"

	middleware "github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/auth"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/logging"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/selector"
	"google.golang.org/grpc"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
)

var (
	// One line for each call. It holds no metadata and no message, so no API key and no card.
	logger = logging.LoggerFunc(func(ctx context.Context, level logging.Level, msg string, fields ...any) {
		slog.Log(ctx, slog.Level(level), msg, fields...)
	})
	logOptions = []logging.Option{
		logging.WithLogOnEvents(logging.FinishCall),
		logging.WithDisableLoggingFields(logging.SystemTag[0], logging.ComponentFieldKey, logging.MethodTypeFieldKey),
	}

	needsAPIKey = selector.MatchFunc(func(_ context.Context, call middleware.CallMeta) bool {
		return call.Service != healthv1.Health_ServiceDesc.ServiceName && !strings.HasPrefix(call.Service, "grpc.reflection.")
	})
)

func unaryMiddleware(a accounts) []grpc.UnaryServerInterceptor {
	return []grpc.UnaryServerInterceptor{
		logging.UnaryServerInterceptor(logger, logOptions...),
		selector.UnaryServerInterceptor(auth.UnaryServerInterceptor(a.authenticate), needsAPIKey),
	}
}

func streamMiddleware(a accounts) []grpc.StreamServerInterceptor {
	return []grpc.StreamServerInterceptor{
		logging.StreamServerInterceptor(logger, logOptions...),
		selector.StreamServerInterceptor(auth.StreamServerInterceptor(a.authenticate), needsAPIKey),
	}
}
