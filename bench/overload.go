package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/failsafe-go/failsafe-go/adaptivelimiter"
	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	paymentv1 "github.com/grpcguard/grpcguard/gen/payment/v1"
	"github.com/grpcguard/grpcguard/interceptors/concurrency"
	"github.com/grpcguard/grpcguard/limiter"
)

const (
	poolWorkers  = 8
	poolService  = 20 * time.Millisecond
	poolCapacity = int(poolWorkers * time.Second / poolService)
	poolDeadline = time.Second
	// sendSlack is how late a call may be sent and still count as offered.
	sendSlack = 100 * time.Millisecond

	offered       figure = "calls sent on time, %"
	goodput       figure = "goodput, % of capacity"
	tailWhole     figure = "p99 / unloaded, from the first call"
	tailSettled   figure = "p99 / unloaded, after 2 s"
	heapEarly     figure = "live heap at 5 s, MB"
	heapLate      figure = "live heap at 14 s, MB"
	afterHalving  figure = "s to 90% after it halves"
	afterReturn   figure = "s to 90% after it returns"
	goodputHalved figure = "goodput while halved, %"
)

// A guard returns a server's interceptor for one turn, or nil.
type guard func(*turn) (grpc.UnaryServerInterceptor, error)

func overloadRow(name, about string, play func(*turn, guard) error, columns ...column) row {
	with := func(g guard) func(*turn) error { return func(t *turn) error { return play(t, g) } }
	about = fmt.Sprintf("%d calls/s on %d workers of %v, with a deadline of %v; %s", 10*poolCapacity, poolWorkers, poolService, poolDeadline, about)
	return row{
		name: name, scene: &scene{about: about, columns: append(columns, column{figure: offered})},
		ours: with(adaptiveGuard),
		peers: []side{
			{"unguarded", with(func(*turn) (grpc.UnaryServerInterceptor, error) { return nil, nil })},
			{"failsafe-go", with(failsafeGuard)},
		},
	}
}

func overloadTenfold() row {
	const length = 15 * time.Second
	return overloadRow("overload-tenfold", "the p99 is of replies within the deadline", func(t *turn, g guard) error {
		p := newPool()
		unloaded := newOpenLoop(poolCapacity/4, time.Second, poolDeadline)
		bare, err := serve(t, p, nil, nil) // A server of its own, so that the guard starts cold.
		if err != nil {
			return err
		}
		if err := unloaded.run(chargeOnce(bare)); err != nil {
			return err
		}
		heaps := make(chan float64, 2)
		for _, at := range []time.Duration{5 * time.Second, 14 * time.Second} {
			defer time.AfterFunc(at, func() { heaps <- liveHeap() / 1e6 }).Stop()
		}
		all, err := flood(t, g, p, length)
		if err != nil {
			return err
		}
		t.report(goodput, 100*utilization(all, 0, length, poolCapacity))
		t.report(tailWhole, all.goodIn(0, length).quantile(0.99)/unloaded.shots.quantile(0.5))
		t.report(tailSettled, all.goodIn(2*time.Second, length).quantile(0.99)/unloaded.shots.quantile(0.5))
		t.report(heapEarly, <-heaps)
		t.report(heapLate, <-heaps)
		return nil
	}, atLeast(goodput, 90), atMost(tailWhole, 3), atMost(tailSettled, 3), column{figure: heapEarly}, column{figure: heapLate})
}

func overloadHalving() row {
	const halves, returns, length = 6 * time.Second, 18 * time.Second, 30 * time.Second
	return overloadRow("overload-halving", "half the workers are away from 6 s to 18 s", func(t *turn, g guard) error {
		p := newPool()
		defer time.AfterFunc(halves, func() { _ = p.occupy(context.Background(), poolWorkers/2, returns-halves) }).Stop()
		all, err := flood(t, g, p, length)
		if err != nil {
			return err
		}
		t.report(afterHalving, recovery(all, halves, returns, poolCapacity/2))
		t.report(afterReturn, recovery(all, returns, length, poolCapacity))
		t.report(goodputHalved, 100*utilization(all, halves, returns, poolCapacity/2))
		return nil
	}, atMost(afterHalving, 10), atMost(afterReturn, 10), column{figure: goodputHalved})
}

// flood offers ten times the pool's capacity, and checks that it did.
func flood(t *turn, g guard, p *pool, length time.Duration) (shots, error) {
	intercept, err := g(t)
	if err != nil {
		return nil, err
	}
	client, err := serve(t, p, []grpc.ServerOption{grpc.UnaryInterceptor(intercept)}, nil)
	if err != nil {
		return nil, err
	}
	loop := newOpenLoop(10*poolCapacity, length, poolDeadline)
	if err := loop.run(chargeOnce(client)); err != nil {
		return nil, err
	}
	onTime := 100 * loop.shots.onTime(sendSlack)
	if onTime < 95 {
		return nil, fmt.Errorf("only %.0f%% of the calls were sent within %v of their time: the machine is too busy", onTime, sendSlack)
	}
	t.report(offered, onTime)
	return loop.shots, nil
}

func chargeOnce(client paymentv1.PaymentServiceClient) func(context.Context) error {
	return func(ctx context.Context) error {
		_, err := client.Charge(ctx, &paymentv1.ChargeRequest{})
		return err
	}
}

func utilization(all shots, from, to time.Duration, capacity int) float64 {
	return float64(len(all.goodIn(from, to))) / (to - from).Seconds() / float64(capacity)
}

// recovery returns the end of the first second after from in which goodput is
// 90% of capacity, and after which it is so on average. It is infinite if there is none.
func recovery(all shots, from, to time.Duration, capacity int) float64 {
	for at := from; at+time.Second < to; at += time.Second {
		if min(utilization(all, at, at+time.Second, capacity), utilization(all, at+time.Second, to, capacity)) >= 0.9 {
			return (at + time.Second - from).Seconds()
		}
	}
	return math.Inf(1)
}

// pool serves each call with one of a fixed number of workers, in order. A call that has a worker keeps it to the end.
type pool struct {
	paymentv1.UnimplementedPaymentServiceServer
	workers *semaphore.Weighted
}

func newPool() *pool { return &pool{workers: semaphore.NewWeighted(poolWorkers)} }

func (p *pool) occupy(ctx context.Context, workers int64, d time.Duration) error {
	if err := p.workers.Acquire(ctx, workers); err != nil {
		return status.FromContextError(err).Err()
	}
	defer p.workers.Release(workers)
	time.Sleep(d)
	return nil
}

func (p *pool) Charge(ctx context.Context, _ *paymentv1.ChargeRequest) (*paymentv1.ChargeResponse, error) {
	return &paymentv1.ChargeResponse{}, p.occupy(ctx, 1, poolService)
}

func adaptiveGuard(t *turn) (grpc.UnaryServerInterceptor, error) {
	limit, err := concurrency.New(concurrency.Config{Adaptive: true})
	if err != nil {
		return nil, err
	}
	t.cleanup(func() error { limit.Close(); return nil })
	return limit.UnaryServerInterceptor(), nil
}

// failsafeGuard has our ceiling, and otherwise defaults that know no more of the pool than ours do. It leaves
// out the optional queue, which only adds latency under steady overload, and the executor, which only adds work.
func failsafeGuard(*turn) (grpc.UnaryServerInterceptor, error) {
	limit := adaptivelimiter.NewBuilder[any]().WithLimits(1, limiter.DefaultMaxInFlight, 20).Build()
	refusal := status.Error(codes.Unavailable, adaptivelimiter.ErrExceeded.Error())
	return func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		permit, ok := limit.TryAcquirePermit()
		if !ok {
			return nil, refusal
		}
		reply, err := handler(ctx, req)
		if err != nil && errors.Is(ctx.Err(), context.Canceled) {
			permit.Drop()
		} else {
			permit.Record()
		}
		return reply, err
	}, nil
}
