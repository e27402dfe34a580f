package main

import (
	"context"
	"errors"
	"time"

	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/adaptivelimiter"
	"github.com/failsafe-go/failsafe-go/priority"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"

	"github.com/grpcguard/grpcguard/limiter"
)

// failsafeGuard is failsafe-go's prioritized limiter, set up as its guides advise: limiters that share one
// prioritizer, queueing at 2 and 3 times the limit, scheduled calibration, a usage tracker, and each
// call's user and priority in its context. As with our guard, each method has a limiter, with our ceiling.
//
// Two settings go beyond the guides, because it meets more targets with them. It is calibrated ten times a
// second and not once, or it sheds calls of high priority. And a wait ends well within the usual deadline:
// all calls of a lone user have one level, so the prioritizer refuses none, and the queue has no other bound.
// A limiter with a prioritizer of its own has a shorter queue and a lower p99, but meets fewer targets.
//
// As failsafegrpc advises, a tap refuses calls before they are read. That package's own tap and
// interceptor do not show the call's context to the limiter, so these take their place.
func failsafeGuard() []grpc.ServerOption {
	const (
		usageWindow, maxUsers = time.Minute, 1000
		calibrateEvery        = 100 * time.Millisecond
		maxWait               = usualDeadline * 7 / 10
		initialLimit          = 20 // its default
	)
	prioritizer := adaptivelimiter.NewPrioritizerBuilder().WithUsageTracker(priority.NewUsageTracker(usageWindow, maxUsers)).Build()
	prioritizer.ScheduleCalibrations(context.Background(), calibrateEvery)
	limits := map[string]adaptivelimiter.PriorityLimiter[any]{}
	for _, name := range workMethods {
		limits[fullMethod(name)] = adaptivelimiter.NewBuilder[any]().
			WithLimits(1, limiter.DefaultMaxInFlight, initialLimit).
			WithQueueing(2, 3).
			WithMaxWaitTime(maxWait).
			BuildPrioritized(prioritizer)
	}
	priorities := map[string]priority.Priority{"low": priority.Low, "": priority.Medium, "high": priority.High}
	refusal := status.Error(codes.Unavailable, adaptivelimiter.ErrExceeded.Error())

	check := func(ctx context.Context, info *tap.Info) (context.Context, error) {
		ctx = priority.ContextWithUser(priorities[header(ctx, priorityHeader)].AddTo(ctx), header(ctx, callerHeader))
		if !limits[info.FullMethodName].CanAcquirePermit(ctx) {
			return ctx, refusal
		}
		return ctx, nil
	}
	admit := func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		reply, err := failsafe.With(limits[info.FullMethod]).WithContext(ctx).Get(func() (any, error) { return handler(ctx, req) })
		if errors.Is(err, adaptivelimiter.ErrExceeded) {
			return nil, refusal
		}
		return reply, err
	}
	return []grpc.ServerOption{grpc.InTapHandle(check), grpc.UnaryInterceptor(admit)}
}
