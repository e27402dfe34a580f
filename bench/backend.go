package main

import (
	"context"
	"fmt"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// The service of the overload scenes. Every request and reply is one number.
const (
	serviceName = "bench.Overload"

	// These two take the nanoseconds of work to do, and reply with those that it took.
	mainMethod  = "Main"
	otherMethod = "Other"
	// These two reply with a reading of the server's process.
	heapMethod      = "LiveHeap"
	cpuSignalMethod = "CPUSignal"
)

var workMethods = []string{mainMethod, otherMethod}

func fullMethod(name string) string { return "/" + serviceName + "/" + name }

// A backend says what limits a server's handlers. With the zero value they only sleep, and nothing does.
type backend struct {
	Workers int  // if set, each method has this many workers, and a call sleeps on one
	Burn    bool // if set, a call computes, and the server has one core
	Timed   bool // if set, a reply is the time that its handler took, with any wait for a worker
}

// A worker does one call's work, and returns how long it took without any wait for its turn.
type worker func(ctx context.Context, work time.Duration) (spent time.Duration, err error)

func (b backend) newWorker() worker {
	switch {
	case b.Burn:
		return burnFor
	case b.Workers > 0:
		return newPool(b.Workers).work
	default:
		return sleep
	}
}

// sleep stops when its caller leaves.
func sleep(ctx context.Context, work time.Duration) (time.Duration, error) {
	if work == 0 { // An empty call pays for no timer.
		return 0, nil
	}
	select {
	case <-time.After(work):
		return work, nil
	case <-ctx.Done():
		return 0, status.FromContextError(ctx.Err()).Err()
	}
}

// A pool serves calls in order of arrival. A call that has a worker keeps it to the end.
//
// Each worker is the time at which its last call was due to end. A waiting call starts at that
// time, however late the last one woke, so the capacity is exact although sleeps overshoot.
type pool chan time.Time

func newPool(workers int) pool {
	p := make(pool, workers)
	for range workers {
		p <- time.Time{}
	}
	return p
}

func (p pool) work(ctx context.Context, work time.Duration) (time.Duration, error) {
	start := time.Now()
	select {
	case freeAt := <-p:
		if freeAt.After(start) {
			start = freeAt
		}
	case <-ctx.Done():
		return 0, status.FromContextError(ctx.Err()).Err()
	}
	end := start.Add(work)
	time.Sleep(time.Until(end))
	p <- end
	return work, nil
}

// serveBackend serves one set of handlers on two loopback addresses, for as long as the process lives.
func serveBackend(b backend, guard string) (guarded, bare string, err error) {
	service := &grpc.ServiceDesc{ServiceName: serviceName, Methods: []grpc.MethodDesc{
		numberMethod(heapMethod, func(context.Context, int64) (int64, error) { return int64(liveHeap()), nil }),
		numberMethod(cpuSignalMethod, func(context.Context, int64) (int64, error) { return goZeroSignal(), nil }),
	}}
	for _, name := range workMethods {
		do := b.newWorker()
		service.Methods = append(service.Methods, numberMethod(name, func(ctx context.Context, work int64) (int64, error) {
			start := time.Now()
			spent, err := do(ctx, time.Duration(work))
			if b.Timed {
				spent = time.Since(start)
			}
			return int64(spent), err
		}))
	}
	serve := func(guard string) (addr string, err error) {
		build, ok := guards[guard]
		if !ok {
			return "", fmt.Errorf("no guard is named %q", guard)
		}
		opts, err := build()
		if err != nil {
			return "", err
		}
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return "", err
		}
		server := grpc.NewServer(opts...)
		server.RegisterService(service, nil)
		go func() { panic(server.Serve(listener)) }() // Nothing stops the server, so it returns only if it fails.
		return listener.Addr().String(), nil
	}
	if guarded, err = serve(guard); err != nil {
		return "", "", err
	}
	bare, err = serve(unguarded)
	return guarded, bare, err
}

// numberMethod is what protoc would generate for a method from a number to a number.
func numberMethod(name string, answer func(context.Context, int64) (int64, error)) grpc.MethodDesc {
	info := &grpc.UnaryServerInfo{FullMethod: fullMethod(name)}
	handler := func(ctx context.Context, req any) (any, error) {
		n, err := answer(ctx, req.(*wrapperspb.Int64Value).GetValue())
		return wrapperspb.Int64(n), err
	}
	return grpc.MethodDesc{
		MethodName: name,
		Handler: func(_ any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
			req := &wrapperspb.Int64Value{}
			if err := decode(req); err != nil {
				return nil, err
			}
			if intercept == nil {
				return handler(ctx, req)
			}
			return intercept(ctx, req, info, handler)
		},
	}
}

// ask is the client's side of a numberMethod.
func ask(ctx context.Context, conn *grpc.ClientConn, method string, n int64) (int64, error) {
	var reply wrapperspb.Int64Value
	err := conn.Invoke(ctx, fullMethod(method), wrapperspb.Int64(n), &reply)
	return reply.GetValue(), err
}
