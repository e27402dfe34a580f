package interceptors

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"

	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/recovery"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/grpcguard/grpcguard/interceptors/retry"
	"github.com/grpcguard/grpcguard/internal/warn"
	"github.com/grpcguard/grpcguard/internal/wire"
)

// recoverers keep the server up after a panic that none of the user's interceptors
// recovered. The panic goes to the log, and the client learns nothing of it.
func recoverers(logger *slog.Logger) (grpc.UnaryServerInterceptor, grpc.StreamServerInterceptor) {
	log := warn.New(logger)
	handler := recovery.WithRecoveryHandlerContext(func(ctx context.Context, p any) error {
		method, _ := grpc.Method(ctx)
		log.Warn(ctx, "interceptors: a call panicked",
			slog.String("method", method), slog.String("panic", fmt.Sprint(p)), slog.String("stack", string(debug.Stack())))
		return status.Error(codes.Internal, "the server failed while it handled the call")
	})
	unary, stream := recovery.UnaryServerInterceptor(handler), recovery.StreamServerInterceptor(handler)
	return func(ctx context.Context, req any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
			reply, err := unary(ctx, req, info, next)
			return reply, disowned(err)
		}, func(srv any, ss grpc.ServerStream, info *grpc.StreamServerInfo, next grpc.StreamHandler) error {
			err := stream(srv, ss, info, next)
			if info.IsClientStream && info.IsServerStream { // It may be a proxy's call, whose refusals are its client's business.
				return err
			}
			return disowned(err)
		}
}

// disowned keeps the user's interceptors, such as one that asks an authentication service, from
// passing on a refusal that our client got. The idempotency interceptor does that for handlers.
func disowned(err error) error {
	if failed, ok := errors.AsType[*retry.Error](err); ok {
		if own := wire.Disown(failed.GRPCStatus(), nil); own != nil {
			return own.Err()
		}
	}
	return err
}
