package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/zeromicro/go-zero/core/breaker"
	"github.com/zeromicro/go-zero/core/load"
	"github.com/zeromicro/go-zero/core/logx"
	"github.com/zeromicro/go-zero/core/proc"
	"github.com/zeromicro/go-zero/core/stat"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const goZeroCPU figure = "go-zero's CPU signal, of 1000; it sheds from 900"

// goZeroGuard is go-zero's adaptive shedder as a zrpc server runs it by default: behind a breaker, and ahead of a timeout.
// zrpc keeps those interceptors internal, and links etcd and Kubernetes, so these three stand in for them.
func goZeroGuard() []grpc.ServerOption {
	shedder := load.NewAdaptiveShedder()
	refusal := status.Error(codes.ResourceExhausted, load.ErrServiceOverloaded.Error())
	shed := func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		promise, err := shedder.Allow()
		if err != nil {
			return nil, refusal
		}
		reply, err := handler(ctx, req)
		if errors.Is(err, context.DeadlineExceeded) {
			promise.Fail()
		} else {
			promise.Pass()
		}
		return reply, err
	}
	return []grpc.ServerOption{grpc.ChainUnaryInterceptor(goZeroBreaker, shed, goZeroTimeout)}
}

// goZeroBreaker counts every error, since zrpc counts both that can occur here: refusals and timeouts.
func goZeroBreaker(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (reply any, err error) {
	err = breaker.DoCtx(ctx, info.FullMethod, func() (err error) {
		reply, err = handler(ctx, req)
		return err
	})
	if errors.Is(err, breaker.ErrServiceUnavailable) {
		return nil, status.Error(codes.Unavailable, err.Error())
	}
	return reply, err
}

// goZeroTimeout runs the handler on a goroutine of its own. Without that the shedder
// sees too few calls in flight, and does no better than no guard.
func goZeroTimeout(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	const zrpcDefault = 2 * time.Second
	ctx, cancel := context.WithTimeout(ctx, zrpcDefault)
	defer cancel()
	var reply any
	done := make(chan error, 1)
	go func() {
		var err error
		reply, err = handler(ctx, req)
		done <- err
	}()
	select {
	case err := <-done:
		return reply, err
	case <-ctx.Done():
		return nil, status.FromContextError(ctx.Err()).Err()
	}
}

// goZeroSignal is the CPU usage that the shedder acts on, in thousandths.
func goZeroSignal() int64 { return stat.CpuUsage() }

// warmGoZero keeps the server busy until go-zero sees a saturated CPU, so that the shedder is armed from the first call.
//
// Its signal is the usage of the whole cgroup, in which one busy core of several never reaches the
// threshold. So the other cores are filled, and the server's core decides the reading. The
// signal is also a slow average, which takes about 15 s to rise.
func warmGoZero(t *turn, bare *grpc.ClientConn, keepBusy func() error) error {
	const saturated, limit = 950, time.Minute
	if err := t.fillOwnCPUs(); err != nil {
		return err
	}
	var signal int64
	for start := time.Now(); signal < saturated; {
		if time.Since(start) > limit {
			return fmt.Errorf("go-zero reads a CPU usage of %d in 1000 after %v: its cgroup has CPUs that this process can't fill", signal, limit)
		}
		err := keepBusy()
		if err == nil {
			signal, err = reading(bare, cpuSignalMethod)
		}
		if err != nil {
			return err
		}
	}
	t.report(goZeroCPU, float64(signal))
	return nil
}

// tameGoZero undoes two effects of importing go-zero. It logs to standard output, with a line for each
// refusal that would count against it. And it catches an interrupt, and lets the program run on for seconds.
func tameGoZero() {
	logx.Disable()
	go func() {
		<-proc.Done()
		os.Exit(1)
	}()
}
