package concurrency_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"

	"github.com/grpcguard/grpcguard/interceptors"
	"github.com/grpcguard/grpcguard/interceptors/concurrency"
	"github.com/grpcguard/grpcguard/interceptors/method"
	"github.com/grpcguard/grpcguard/internal/testkit/grpctest"
	"github.com/grpcguard/grpcguard/observe"
)

// bottleneck is a service in which one method needs one of a few workers for d. The others take 20 ms, however many run.
func bottleneck(fullMethod string, workers int, d time.Duration) grpctest.Service {
	busy := make(chan struct{}, workers)
	return grpctest.Service{Unary: func(ctx context.Context, req *grpctest.Message) (*grpctest.Message, error) {
		if name, _ := grpc.Method(ctx); name != fullMethod {
			time.Sleep(20 * time.Millisecond)
			return req, nil
		}
		select {
		case busy <- struct{}{}:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		time.Sleep(d)
		<-busy
		return req, nil
	}}
}

func TestSickMethodSparesAHealthyOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := serveTenants(t, interceptors.ServerConfig{Concurrency: concurrency.Config{Adaptive: true}}, bottleneck(costly, 4, time.Second))
		sick, healthy := s.offer(from(t, "a"), costly, 40, 30*time.Second), s.offer(from(t, "a"), read, 50, 30*time.Second)
		if sick, healthy := sick(), healthy(); sick > 0.5 || healthy < 1 {
			t.Errorf("%.2f of the sick method's calls were served, and %.2f of the healthy one's", sick, healthy)
		}
		if shed := s.last(observe.Shed); shed.Detail != observe.ShedByPool || shed.Pool != costly {
			t.Errorf("got %+v, want a call that its pool shed", shed)
		}
	})
}

func TestMethodsThatNameAPoolShareIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := serveTenants(t, interceptors.ServerConfig{
			Methods:     method.Specs{costly: {Pool: "ledger"}, write: {Pool: "ledger"}},
			Concurrency: concurrency.Config{Adaptive: true, MaxInFlight: 1, MaxQueue: -1},
		}, sleeps(time.Second))
		running := s.start(from(t, "a"), costly)
		for _, want := range []observe.Event{
			{Kind: observe.Shed, Method: write, Detail: observe.ShedByPool, Pool: "ledger", Priority: "normal"},
			{Kind: observe.Shed, Method: read, Detail: observe.ShedByServer, Pool: read, Priority: "normal"}, // Its own pool had room.
		} {
			if err := s.call(from(t, "a"), want.Method); err == nil || s.last(observe.Shed) != want {
				t.Errorf("got %v and %+v, want %+v", err, s.last(observe.Shed), want)
			}
		}
		if err := running(); err != nil {
			t.Error(err)
		}
	})
}

func TestMaxInFlightIsOneLimitForAllPools(t *testing.T) {
	for _, adaptive := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			s := serveTenants(t, interceptors.ServerConfig{Concurrency: concurrency.Config{Adaptive: adaptive, MaxInFlight: 2, MaxQueue: -1}}, sleeps(time.Second))
			first, second := s.start(from(t, "a"), read), s.start(from(t, "b"), write)
			// More than a pool holds, so a permit that was not given back would make the pool shed.
			for range 3 {
				if err := s.call(from(t, "c"), costly); err == nil || s.last(observe.Shed).Detail != observe.ShedByServer {
					t.Errorf("got %v and %+v, want a call that the server's limit shed", err, s.last(observe.Shed))
				}
			}
			if first() != nil || second() != nil || s.call(from(t, "c"), costly) != nil {
				t.Error("a call within the limit failed")
			}
		})
	}
}

func TestCallThatStepsAsideGivesBackItsPoolAndTheServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := serve(t, concurrency.Config{Adaptive: true, MaxInFlight: 1, MaxWait: time.Minute})
		start := time.Now()
		aside := f.start(t.Context(), write, "step aside")
		if err := f.start(t.Context(), write, "")().err; err != nil || time.Since(start) != time.Second {
			t.Errorf("got %v after %v, want a call that did not wait", err, time.Since(start))
		}
		if err := aside().err; err != nil || time.Since(start) != 2*time.Second {
			t.Errorf("got %v after %v, want a call that waited for its permits again", err, time.Since(start))
		}
	})
}
