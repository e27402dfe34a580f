package concurrency_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"

	"github.com/grpcguard/grpcguard/interceptors/concurrency"
	"github.com/grpcguard/grpcguard/internal/testkit/observetest"
	"github.com/grpcguard/grpcguard/observe"
)

func wantEvents(t *testing.T, seen *observetest.Recorder, kind observe.Kind, method string, waits ...time.Duration) {
	t.Helper()
	var want []observe.Event
	for _, wait := range waits {
		event := observe.Event{Kind: kind, Method: method, Duration: wait, Pool: method, Priority: "normal"}
		if kind == observe.Shed {
			event.Detail = observe.ShedByServer
		}
		want = append(want, event)
	}
	if got := seen.Events(kind); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestObserverSeesEachCallAndTheLevels(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		seen := &observetest.Recorder{}
		f := serve(t, concurrency.Config{MaxInFlight: 1, MaxQueue: 2, MaxWait: time.Minute, Observer: seen})
		leaving, leave := context.WithCancel(t.Context())
		f.start(t.Context(), write, "")
		queued := f.start(t.Context(), write, "step aside")
		f.start(leaving, write, "")
		f.wantShed(f.start(t.Context(), write, "")())
		levels := map[observe.Gauge]float64{observe.InFlight: 1, observe.Queued: 2, observe.ConcurrencyLimit: 1}
		for gauge, want := range levels {
			if got, _ := seen.Level(gauge); got != want {
				t.Errorf("gauge %d reads %v, want %v", gauge, got, want)
			}
		}
		leave()
		queued()
		wantEvents(t, seen, observe.Admitted, write, 0, time.Second)
		wantEvents(t, seen, observe.Shed, write, 0)
		wantEvents(t, seen, observe.Abandoned, write, 0)

		f.limit.Close()
		for gauge := range levels {
			if _, watched := seen.Level(gauge); watched {
				t.Errorf("gauge %d is watched after Close", gauge)
			}
		}
	})
}

func TestClientsCannotChooseALabel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		seen := &observetest.Recorder{}
		f := serve(t, concurrency.Config{Adaptive: true, Observer: seen})
		if _, err := f.limit.UnaryServerInterceptor()(t.Context(), nil, &grpc.UnaryServerInfo{FullMethod: "/made.Up/Name"},
			func(context.Context, any) (any, error) { return nil, nil }); err != nil {
			t.Fatal(err)
		}
		wantEvents(t, seen, observe.Admitted, "other", 0)
	})
}

func TestMethodsThatNoProtoDescribesHaveTheirOwnPoolsUpToABound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		seen := &observetest.Recorder{}
		intercept := serve(t, concurrency.Config{Adaptive: true, Observer: seen}).limit.UnaryServerInterceptor()
		limitAfter := func(methods int) float64 {
			for i := range methods {
				info := &grpc.UnaryServerInfo{FullMethod: fmt.Sprint("/made.Up/Name", i)}
				if _, err := intercept(t.Context(), nil, info, func(context.Context, any) (any, error) { return nil, nil }); err != nil {
					t.Fatal(err)
				}
			}
			limit, _ := seen.Level(observe.ConcurrencyLimit)
			return limit
		}
		if one, two, many := limitAfter(1), limitAfter(2), limitAfter(3000); two != 2*one || many != 1001*one {
			t.Errorf("the pools' limits sum to %v, %v and %v", one, two, many)
		}
	})
}

func TestNoLimitReportsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		seen := &observetest.Recorder{}
		serve(t, concurrency.Config{Observer: seen}).start(t.Context(), read, "")()
		wantEvents(t, seen, observe.Admitted, read)
		if _, watched := seen.Level(observe.InFlight); watched {
			t.Error("a gauge is watched")
		}
	})
}
