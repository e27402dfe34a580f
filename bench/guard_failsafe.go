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

// failsafeGuard is failsafe-go's prioritized limiter, set up as its guides to adaptive limiters and to
// prioritization advise: queueing at 2 and 3 times the limit, a prioritizer that is calibrated each second,
// a usage tracker, and each call's user and priority in its context. Its ceiling is raised to ours.
//
// As failsafegrpc advises, a tap refuses calls before they are read. That package's own tap and
// interceptor do not show the call's context to the limiter, so these take their place.
//
// Each method has its own limiter, as with our guard. Each also has its own prioritizer,
// because a shared one would refuse a healthy method's calls for the queue of a sick one.
func failsafeGuard() []grpc.ServerOption {
	const usageWindow, maxUsers, initialLimit = time.Minute, 1000, 20
	limits := map[string]adaptivelimiter.PriorityLimiter[any]{}
	for _, name := range workMethods {
		prioritizer := adaptivelimiter.NewPrioritizerBuilder().WithUsageTracker(priority.NewUsageTracker(usageWindow, maxUsers)).Build()
		prioritizer.ScheduleCalibrations(context.Background(), time.Second)
		limits[fullMethod(name)] = adaptivelimiter.NewBuilder[any]().
			WithLimits(1, limiter.DefaultMaxInFlight, initialLimit).
			WithQueueing(2, 3).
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
