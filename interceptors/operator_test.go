package interceptors_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/interceptors/retry"
	"github.com/grpcguard/grpcguard/internal/refusal"
	"github.com/grpcguard/grpcguard/internal/testkit/grpctest"
	"github.com/grpcguard/grpcguard/internal/testkit/grpctest/testpb"
	"github.com/grpcguard/grpcguard/internal/wire"
)

func waitsForItsContext(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestAnOperatorStoresTheTrueReply(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := serve(t, &guarded{work: fails(errBadGateway)})
		_ = g.order(t)
		seen, _ := g.guard.Lookup(t.Context(), orderKey)
		for says, err := range map[string]error{
			"returns guardtest.v1.Message": g.guard.Resolve(t.Context(), orderKey, &emptypb.Empty{}),
			"is nil":                       g.guard.Resolve(t.Context(), orderKey, (*grpctest.Message)(nil)),
			"to store is nil":              g.guard.ResolveError(t.Context(), orderKey, status.Error(codes.OK, "")),
			"another run":                  g.guard.Resolve(t.Context(), orderKey, &grpctest.Message{}, dedupe.Token{}),
		} {
			if err == nil || !strings.Contains(err.Error(), says) {
				t.Errorf("got %v, want an error that says %q", err, says)
			}
		}
		typed := dedupe.Key{Caller: orderKey.Caller, Method: required[1:], Name: orderKey.Name}
		if err := g.guard.Resolve(t.Context(), typed, &grpctest.Message{Text: "ch_1"}, seen.Run); err != nil {
			t.Fatal(err)
		}

		var header metadata.MD
		reply, err := g.retrying(t).Required(t.Context(), &grpctest.Message{}, retry.WithKey(orderKey.Name), grpc.Header(&header))
		if reply.GetText() != "ch_1" || !retry.Replayed(header) || g.runs.Load() != 1 {
			t.Errorf("the retry got %v and %v, after %d runs", reply, err, g.runs.Load())
		}
		entry, err := g.guard.Lookup(t.Context(), orderKey)
		if stored, _ := entry.Reply.(*grpctest.Message); stored.GetText() != "ch_1" || entry.Err != nil {
			t.Errorf("Lookup gave %+v, %v", entry, err)
		}
	})
}

func TestAnOperatorStoresTheTrueError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := serve(t, &guarded{work: fails(errBadGateway)})
		_ = g.order(t)
		if err := g.guard.ResolveError(t.Context(), orderKey, errDeclined); err != nil {
			t.Fatal(err)
		}
		if entry, _ := g.guard.Lookup(t.Context(), orderKey); !errors.Is(entry.Err, errDeclined) || entry.Reply != nil {
			t.Errorf("Lookup gave %+v", entry)
		}
		if err := g.order(t); !errors.Is(err, errDeclined) || g.runs.Load() != 1 {
			t.Errorf("the retry got %v, after %d runs", err, g.runs.Load())
		}
	})
}

func TestImpatientCallersLeaveABoundedNumberOfHandlers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := serve(t, &guarded{work: waitsForItsContext})
		client := g.Client()
		var callers sync.WaitGroup
		for i := range 500 {
			callers.Go(func() {
				var err error
				for call := range 6 {
					ctx, cancel := context.WithTimeout(t.Context(), 60*time.Millisecond)
					_, err = client.Required(metadata.AppendToOutgoingContext(ctx, wire.KeyHeader, fmt.Sprint(i, "-", call)), &grpctest.Message{})
					cancel()
					time.Sleep(time.Millisecond)
				}
				wantReason(t, err, refusal.Overloaded, "did not run")
			})
		}
		if callers.Wait(); g.runs.Load() != 1000 {
			t.Errorf("%d handlers outlive their callers, want 1,000", g.runs.Load())
		}
		time.Sleep(time.Minute)
	})
}

func TestShutdownEndsWithinItsLimit(t *testing.T) {
	const limit = 5 * time.Second
	for name, test := range map[string]struct {
		work    func(context.Context) error
		watcher bool
		took    time.Duration
		code    codes.Code
		state   dedupe.State
		fails   bool
	}{
		"a handler that finishes":       {work: sleeps(time.Second), took: time.Second, state: dedupe.StateDone},
		"beside a health watcher":       {work: sleeps(time.Second), watcher: true, took: 4 * time.Second, state: dedupe.StateDone},
		"one that waits to be canceled": {work: waitsForItsContext, took: 4 * time.Second, code: codes.Unavailable, state: dedupe.StateUnknown},
		"one that ignores its context":  {work: sleeps(time.Hour), took: limit, code: codes.Unavailable, state: dedupe.StateRunning, fails: true},
	} {
		scene(t, name, func(t *testing.T) {
			g := serve(t, &guarded{work: test.work, unclean: test.fails})
			conn, answered := g.Conn(), make(chan error)
			if test.watcher {
				_, _ = grpc_health_v1.NewHealthClient(conn).Watch(t.Context(), &grpc_health_v1.HealthCheckRequest{})
			}
			go func() {
				_, err := testpb.NewTestClient(conn).Required(metadata.AppendToOutgoingContext(t.Context(), wire.KeyHeader, orderKey.Name), &grpctest.Message{})
				answered <- err
			}()
			synctest.Wait()

			began := time.Now()
			err := g.guard.Shutdown(g.GRPC, limit)
			if took := time.Since(began); took < test.took || took > min(test.took+time.Second/10, limit) || (err != nil) != test.fails {
				t.Errorf("Shutdown returned %v after %v of simulated time, want %v", err, took, test.took)
			}
			if entry, _ := g.store.Get(t.Context(), orderKey.ID()); entry.State != test.state {
				t.Errorf("the key is %v, want %v", entry.State, test.state)
			}
			wantCode(t, <-answered, test.code)
			time.Sleep(time.Hour)
		})
	}
}
