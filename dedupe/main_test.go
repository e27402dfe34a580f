package dedupe_test

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/grpcguard/grpcguard/dedupe"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var errDown = errors.New("connection refused")

type (
	call = dedupe.Call[string]
	work = func(context.Context) (string, error)
)

// world is a memory store in simulated time, and counts the work that runs over it.
type world struct {
	*testing.T
	store *dedupe.MemoryStore
	runs  atomic.Int64
}

func simulate(t *testing.T, scene func(w *world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, store: newMemoryStore(t, dedupe.MemoryConfig{})}
		scene(w)
	})
}

func newMemoryStore(t *testing.T, cfg dedupe.MemoryConfig) *dedupe.MemoryStore {
	store, err := dedupe.NewMemoryStore(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = store.Close() })
	return store
}

// replica is a Deduper with a link of its own to the world's store.
type replica struct {
	*dedupe.Deduper
	*link
	w *world
}

func (w *world) replica(cfg dedupe.Config) replica {
	l := &link{Store: w.store}
	cfg.Logger = cmp.Or(cfg.Logger, slog.New(slog.NewTextHandler(w.Output(), nil)))
	d, err := dedupe.New(l, cfg)
	if err != nil {
		w.Fatal(err)
	}
	w.Cleanup(func() { _ = d.Close() })
	return replica{d, l, w}
}

func keyed(name string) call {
	return call{Key: dedupe.Key{Caller: "acme", Method: "charge", Name: name}, Codec: dedupe.Raw[string]{}}
}

// after returns work that takes a while, whatever its context says, and then ends as given.
func after(delay time.Duration, reply string, err error) work {
	return func(context.Context) (string, error) {
		time.Sleep(delay)
		return reply, err
	}
}

func reply(text string) work { return after(0, text, nil) }

// outcome is how one call of Do ended.
type outcome struct {
	dedupe.Result[string]
	err      error
	panicked bool
	done     chan struct{}
	w        *world
}

// start begins a call, and returns once it is blocked or has ended.
func (r replica) start(ctx context.Context, c call, fn work) *outcome {
	o := &outcome{done: make(chan struct{}), panicked: true, w: r.w}
	go func() {
		defer close(o.done)
		defer func() { _ = recover() }()
		o.Result, o.err = dedupe.Do(ctx, r.Deduper, c, func(ctx context.Context) (string, error) {
			r.w.runs.Add(1)
			return fn(ctx)
		})
		o.panicked = false
	}()
	synctest.Wait()
	return o
}

func (r replica) do(c call, fn work) *outcome { return r.start(r.w.Context(), c, fn) }

func (o *outcome) wait() *outcome {
	<-o.done
	return o
}

func (o *outcome) want(value string, replayed bool) {
	o.w.Helper()
	if o.wait(); o.err != nil || o.panicked || o.Value != value || o.Replayed != replayed {
		o.w.Errorf("got %+v, %v, panic %t; want %q with Replayed %t", o.Result, o.err, o.panicked, value, replayed)
	}
}

func (o *outcome) wantErr(target error) {
	o.w.Helper()
	if !errors.Is(o.wait().err, target) {
		o.w.Errorf("got %+v, %v; want %v", o.Result, o.err, target)
	}
}

func (w *world) wantRuns(n int64) {
	w.Helper()
	if got := w.runs.Load(); got != n {
		w.Errorf("the work ran %d times, want %d", got, n)
	}
}

func (w *world) wantState(name string, state dedupe.State) {
	w.Helper()
	if record, _ := w.store.Get(w.Context(), keyed(name).Key.ID()); record.State != state {
		w.Errorf("%s is %v, want %v", name, record.State, state)
	}
}

// leaveUnknown does what an owner does that dies just after its claim.
func (w *world) leaveUnknown(name string) {
	key := keyed(name).Key
	if _, err := w.store.Claim(w.Context(), dedupe.Claim{Key: key, Lease: dedupe.Lease{ID: key.ID(), Owner: dedupe.Token{1}, TTL: time.Hour}}); err != nil {
		w.Fatal(err)
	}
}

// link is the network between a replica and the store.
type link struct {
	dedupe.Store
	mu    sync.Mutex
	fault fault
}

// fault stands between a step, which it is told the name of, and the store.
type fault func(ctx context.Context, step string, apply func() error) error

func down(context.Context, string, func() error) error { return errDown }

func stalled(ctx context.Context, _ string, _ func() error) error {
	<-ctx.Done()
	return ctx.Err()
}

func (l *link) set(f fault) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.fault = f
}

func (l *link) pass(ctx context.Context, step string, apply func() error) error {
	l.mu.Lock()
	f := l.fault
	l.mu.Unlock()
	if f == nil {
		return apply()
	}
	return f(ctx, step, apply)
}

func (l *link) read(ctx context.Context, step string, apply func() (dedupe.Record, error)) (dedupe.Record, error) {
	var record dedupe.Record
	if err := l.pass(ctx, step, func() (err error) { record, err = apply(); return err }); err != nil {
		return dedupe.Record{}, err
	}
	return record, nil
}

func (l *link) Claim(ctx context.Context, claim dedupe.Claim) (dedupe.Record, error) {
	return l.read(ctx, "claim", func() (dedupe.Record, error) { return l.Store.Claim(ctx, claim) })
}

func (l *link) Get(ctx context.Context, id dedupe.ID) (dedupe.Record, error) {
	return l.read(ctx, "get", func() (dedupe.Record, error) { return l.Store.Get(ctx, id) })
}

func (l *link) Renew(ctx context.Context, lease dedupe.Lease) error {
	return l.pass(ctx, "renew", func() error { return l.Store.Renew(ctx, lease) })
}

func (l *link) Complete(ctx context.Context, lease dedupe.Lease, outcome []byte) error {
	return l.pass(ctx, "complete", func() error { return l.Store.Complete(ctx, lease, outcome) })
}

func (l *link) Release(ctx context.Context, lease dedupe.Lease) error {
	return l.pass(ctx, "release", func() error { return l.Store.Release(ctx, lease) })
}
