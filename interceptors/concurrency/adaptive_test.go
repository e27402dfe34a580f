package concurrency_test

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/interceptors"
	"github.com/grpcguard/grpcguard/interceptors/caller"
	"github.com/grpcguard/grpcguard/interceptors/concurrency"
	"github.com/grpcguard/grpcguard/internal/refusal"
	"github.com/grpcguard/grpcguard/internal/testkit/grpctest"
	"github.com/grpcguard/grpcguard/internal/testkit/grpctest/testpb"
	"github.com/grpcguard/grpcguard/internal/testkit/observetest"
	"github.com/grpcguard/grpcguard/observe"
)

// preset is a server with all the guards, whose handlers work until their time is up or their context ends.
type preset struct {
	conn *grpc.ClientConn
	seen observetest.Recorder
	work atomic.Int64 // a time.Duration
	keys atomic.Int64
}

func servePreset(t *testing.T, cfg concurrency.Config, work time.Duration) *preset {
	p := &preset{}
	p.work.Store(int64(work))
	cfg.Observer = &p.seen
	store, err := dedupe.NewMemoryStore(dedupe.MemoryConfig{})
	if err != nil {
		t.Fatal(err)
	}
	guard, err := interceptors.NewServer(store, caller.SingleTenant(), interceptors.ServerConfig{Concurrency: cfg})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		time.Sleep(time.Minute) // Keyed handlers outlive their calls.
		_, _ = guard.Close(), store.Close()
	})
	p.conn = grpctest.Start(t, grpctest.Service{Unary: func(ctx context.Context, req *grpctest.Message) (*grpctest.Message, error) {
		select {
		case <-time.After(time.Duration(p.work.Load())):
			return req, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}}, guard.Options()...).Conn()
	return p
}

func (p *preset) call(ctx context.Context, method, key, text string) (a answer) {
	ctx = metadata.AppendToOutgoingContext(ctx, "idempotency-key", key)
	a.err = p.conn.Invoke(ctx, method, &grpctest.Message{Text: text}, &grpctest.Message{}, grpc.Trailer(&a.trailer))
	return a
}

// offer makes 20 calls a second, and returns the limit that they leave.
func (p *preset) offer(method string, deadline, d time.Duration) float64 {
	var calls sync.WaitGroup
	for range 20 * d / time.Second {
		calls.Go(func() {
			ctx, cancel := context.WithTimeout(context.Background(), deadline)
			defer cancel()
			p.call(ctx, method, strconv.FormatInt(p.keys.Add(1), 10), "")
		})
		time.Sleep(time.Second / 20)
	}
	calls.Wait()
	limit, _ := p.seen.Level(observe.ConcurrencyLimit)
	return limit
}

const keyed = testpb.Test_Required_FullMethodName

func TestKeyedWorkThatAlwaysOutlivesItsCallerIsNotOverload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := servePreset(t, concurrency.Config{Adaptive: true}, 2*time.Second)
		if limit := p.offer(keyed, time.Second, 30*time.Second); limit < 40 || len(p.seen.Events(observe.Admitted)) != 600 {
			t.Errorf("the limit is %v, and %d of 600 calls were admitted", limit, len(p.seen.Events(observe.Admitted)))
		}
	})
}

func TestShedCallsLeaveNoRecord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := servePreset(t, concurrency.Config{MaxInFlight: 10}, time.Second)
		answers := make([]answer, 500)
		var calls sync.WaitGroup
		for i := range answers {
			calls.Go(func() { answers[i] = p.call(t.Context(), keyed, strconv.Itoa(i), "first") })
		}
		calls.Wait()
		served := 0
		for i, a := range answers {
			// A record would refuse another request under its key.
			if recorded := p.call(t.Context(), keyed, strconv.Itoa(i), "second").err != nil; recorded != (a.err == nil) {
				t.Fatalf("call %d got %v, and its having a record is %v", i, a.err, recorded)
			}
			if a.err == nil {
				served++
			} else {
				grpctest.WantHint(t, a.err, a.trailer, refusal.Overloaded)
			}
		}
		if served < 10 || served > 50 {
			t.Errorf("%d were served, want 10 to 50", served)
		}
	})
}

// A replay takes no time. If it counted, calls that run would seem to have become slow, and be shed.
func TestReplaysStayOutOfTheLatencyBaseline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := servePreset(t, concurrency.Config{Adaptive: true}, 2*time.Second)
		for range 500 {
			if a := p.call(t.Context(), keyed, "replayed", ""); a.err != nil {
				t.Fatal(a.err)
			}
			time.Sleep(time.Millisecond)
		}
		if limit := p.offer(keyed, time.Minute, 20*time.Second); limit < 40 || len(p.seen.Events(observe.Shed)) > 0 {
			t.Errorf("the limit is %v, and %d calls were shed", limit, len(p.seen.Events(observe.Shed)))
		}
	})
}
