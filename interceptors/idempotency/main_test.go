package idempotency_test

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/recovery"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/interceptors/idempotency"
	"github.com/grpcguard/grpcguard/interceptors/internal/faultstore"
	"github.com/grpcguard/grpcguard/internal/refusal"
	"github.com/grpcguard/grpcguard/internal/testkit/grpctest"
	"github.com/grpcguard/grpcguard/internal/testkit/grpctest/testpb"
	"github.com/grpcguard/grpcguard/internal/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type message = grpctest.Message

const (
	required = testpb.Test_Required_FullMethodName
	field    = testpb.Test_Field_FullMethodName
)

// scene is a subtest in simulated time.
func scene(t *testing.T, name string, test func(t *testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

// work is a handler's body. Runs count from 1, and with no error the reply holds the run's number.
type work func(ctx context.Context, run int64) error

func takes(d time.Duration) work {
	return func(context.Context, int64) error {
		time.Sleep(d)
		return nil
	}
}

// firstRun does w once, and then succeeds at once.
func firstRun(w work) work {
	return func(ctx context.Context, run int64) error {
		if run > 1 {
			return nil
		}
		return w(ctx, run)
	}
}

func fails(err error) work { return func(context.Context, int64) error { return err } }

// rig is a guarded server and a plain client. Every field that a test sets is optional.
type rig struct {
	cfg     idempotency.Config
	store   *faultstore.Store
	work    work
	handler grpctest.Handler // Replaces work.

	t     *testing.T
	guard *idempotency.Interceptor
	conn  *grpc.ClientConn
	runs  atomic.Int64
}

func accountOf(ctx context.Context) (string, error) {
	name := metadata.ValueFromIncomingContext(ctx, "account")[0]
	if name == "expired" {
		return name, errors.New("the token secret-token has expired")
	}
	return strings.TrimPrefix(name, "nameless"), nil
}

func start(t *testing.T, r *rig) *rig {
	t.Helper()
	r.t = t
	if r.store == nil {
		r.store = faultstore.New(t, dedupe.MemoryConfig{})
	}
	r.cfg.Dedupe.Logger = cmp.Or(r.cfg.Dedupe.Logger, slog.New(slog.DiscardHandler))
	var err error
	if r.guard, err = idempotency.New(r.store, accountOf, r.cfg); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := r.guard.Close(); err != nil {
			t.Error(err)
		}
	})
	recoverer := recovery.UnaryServerInterceptor(recovery.WithRecoveryHandler(func(any) error {
		return status.Error(codes.Internal, "recovered")
	}))
	r.conn = grpctest.Start(t, grpctest.Service{Unary: r.serve},
		grpc.ChainUnaryInterceptor(recoverer, r.guard.UnaryServerInterceptor())).Conn()
	return r
}

func (r *rig) serve(ctx context.Context, req *message) (*message, error) {
	run := r.runs.Add(1)
	if r.handler != nil {
		return r.handler(ctx, req)
	}
	if r.work != nil {
		if err := r.work(ctx, run); err != nil {
			return nil, err
		}
	}
	return &message{Number: run, Data: req.GetData()}, nil
}

// request is one attempt. By default it is alice's empty message to Required, with no key.
type request struct {
	method, account string
	header          metadata.MD
	body            *message
	timeout         time.Duration
}

func key(values ...string) metadata.MD { return metadata.MD{wire.KeyHeader: values} }

var order = request{header: key("order-1")}

func (q request) within(timeout time.Duration) request {
	q.timeout = timeout
	return q
}

func (q request) with(body *message) request {
	q.body = body
	return q
}

type response struct {
	t               *testing.T
	reply           *message
	err             error
	header, trailer metadata.MD
	took            time.Duration
}

func (r *rig) call(q request) response {
	ctx, cancel := context.WithTimeout(r.t.Context(), cmp.Or(q.timeout, 30*time.Second))
	defer cancel()
	ctx = metadata.NewOutgoingContext(ctx, metadata.Join(q.header, metadata.Pairs("account", cmp.Or(q.account, "alice"))))
	got, began := response{t: r.t, reply: &message{}}, time.Now()
	got.err = r.conn.Invoke(ctx, cmp.Or(q.method, required), cmp.Or(q.body, &message{}), got.reply,
		grpc.Header(&got.header), grpc.Trailer(&got.trailer))
	got.took = time.Since(began)
	return got
}

// begin returns once the call is blocked or done, with a function that waits for its response.
func (r *rig) begin(q request) func() response {
	done := make(chan response, 1)
	go func() { done <- r.call(q) }()
	synctest.Wait()
	return func() response { return <-done }
}

func (r *rig) wantRuns(want int64) {
	r.t.Helper()
	if got := r.runs.Load(); got != want {
		r.t.Errorf("the handler ran %d times, want %d", got, want)
	}
}

// wantState checks the record of order.
func (r *rig) wantState(want dedupe.State) {
	r.t.Helper()
	got, err := r.guard.Deduper().Lookup(r.t.Context(), dedupe.Key{Caller: "alice", Method: required, Name: "order-1"})
	if err != nil || got.State != want {
		r.t.Errorf("the key is %v (%v), want %v", got.State, err, want)
	}
}

func (got response) replayed() bool {
	return slices.Equal(got.header[wire.ReplayedHeader], []string{"true"})
}

func (got response) want(run int64, replayed bool) {
	got.t.Helper()
	if got.err != nil || got.reply.GetNumber() != run || got.replayed() != replayed {
		got.t.Errorf("got run %d, replayed %t, error %v; want run %d, replayed %t", got.reply.GetNumber(), got.replayed(), got.err, run, replayed)
	}
}

func (got response) wantFresh(run int64) {
	got.t.Helper()
	got.want(run, false)
}

func (got response) wantReplay(run int64) {
	got.t.Helper()
	got.want(run, true)
}

func (got response) wantCode(code codes.Code) {
	got.t.Helper()
	if status.Code(got.err) != code {
		got.t.Errorf("got %v, want %v", got.err, code)
	}
}

// wantRefusal checks all that the wire contract says of a refusal.
func (got response) wantRefusal(reason refusal.Reason) {
	got.t.Helper()
	switch reason {
	case refusal.StoreUnavailable, refusal.StoreFull, refusal.KeyInProgress:
		grpctest.WantHint(got.t, got.err, got.trailer, reason)
	default:
		grpctest.WantStop(got.t, got.err, got.trailer, reason)
	}
	if len(got.header) > 0 {
		got.t.Errorf("the refusal has the header %v", map[string][]string(got.header))
	}
	if text := status.Convert(got.err).Proto().String(); strings.Contains(text, "records.internal") || strings.Contains(text, "secret") {
		got.t.Errorf("the refusal leaks internals: %s", text)
	}
}

func (got response) wantTook(want time.Duration) {
	got.t.Helper()
	if got.took != want {
		got.t.Errorf("the call took %v of simulated time, want %v", got.took, want)
	}
}
