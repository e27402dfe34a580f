package ratelimit

import (
	"context"

	middleware "github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/ratelimit"

	"github.com/grpcguard/grpcguard/internal/refusal"
	"github.com/grpcguard/grpcguard/internal/wire"
	"github.com/grpcguard/grpcguard/limiter"
)

// MiddlewareLimiter lets bucket serve go-grpc-middleware's ratelimit server
// interceptors, at one token a call.
//
// A refusal keeps its staggered hint in the trailer grpc-retry-pushback-ms. The
// middleware drops the status details, so a client can't be sure that the call
// did not run, and retries only keyed and safe methods. [Interceptor] keeps both.
//
// Do not give it to the middleware's client interceptors: inside a handler, the
// trailer would land on the call being served.
func MiddlewareLimiter(bucket *limiter.Bucket) middleware.Limiter {
	return bucketLimiter{bucket}
}

type bucketLimiter struct{ bucket *limiter.Bucket }

func (l bucketLimiter) Limit(ctx context.Context) error {
	decision, err := l.bucket.Take(ctx, 1)
	if decision.OK || err != nil {
		return err
	}
	return wire.Refuse(ctx, refusal.Hint(refusal.RateLimited, refusal.RateLimited.Message(), decision.RetryAfter))
}
