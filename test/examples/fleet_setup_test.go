//go:build unix

package examples_test

import (
	"context"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/rueidis"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"

	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/dedupe/pgstore"
	"github.com/grpcguard/grpcguard/dedupe/redisstore"
	"github.com/grpcguard/grpcguard/examples/serverproc"
	paymentv1 "github.com/grpcguard/grpcguard/gen/payment/v1"
	"github.com/grpcguard/grpcguard/interceptors"
	"github.com/grpcguard/grpcguard/interceptors/retry"
	"github.com/grpcguard/grpcguard/internal/refusal"
	"github.com/grpcguard/grpcguard/internal/testkit/testserver"
)

const redisPassword = "secret@/#?%"

// fleet starts replicas that share a store and a ledger.
type fleet struct {
	t       *testing.T
	servers serverproc.Config
	store   *testserver.Process
	url     string
	// openStore opens the store in this process.
	openStore func() dedupe.Store
}

func newFleet(t *testing.T, store *testserver.Process, url string) *fleet {
	return &fleet{t: t, servers: serverproc.Config{Binary: "payment-server", Data: t.TempDir()}, store: store, url: url}
}

func (f *fleet) replica(flags ...string) *server {
	f.t.Helper()
	return startAs(f.t, f.servers, append([]string{"-store", f.url}, flags...)...)
}

func startRedis(t *testing.T, args ...string) *testserver.Redis {
	t.Helper()
	return testserver.For(t, func() (*testserver.Redis, error) { return testserver.StartRedisWith(args...) })
}

func redisFleet(t *testing.T) *fleet {
	redis := startRedis(t, "--requirepass", redisPassword)
	f := newFleet(t, redis.Process, "redis://:"+url.QueryEscape(redisPassword)+"@"+redis.Addr())
	f.openStore = func() dedupe.Store {
		client, err := rueidis.NewClient(rueidis.MustParseURL(f.url))
		must(t, err)
		t.Cleanup(client.Close)
		return testserver.For(t, func() (*redisstore.Store, error) { return redisstore.Open(t.Context(), client, redisstore.Config{}) })
	}
	return f
}

func postgresFleet(t *testing.T) *fleet {
	postgres := testserver.For(t, testserver.StartPostgres)
	f := newFleet(t, postgres.Process, postgres.URL("postgres"))
	f.openStore = func() dedupe.Store {
		pool, err := pgxpool.New(t.Context(), f.url)
		must(t, err)
		t.Cleanup(pool.Close)
		return testserver.For(t, func() (*pgstore.Store, error) { return pgstore.Open(t.Context(), pool, pgstore.Config{}) })
	}
	return f
}

// onBothStores plays a scene on both at once. Scenes mostly wait, so the two share one place in -parallel.
func onBothStores(t *testing.T, scene func(*testing.T, *fleet)) {
	t.Parallel()
	var both sync.WaitGroup
	both.Go(func() { t.Run("redis", func(t *testing.T) { scene(t, redisFleet(t)) }) })
	both.Go(func() { t.Run("postgres", func(t *testing.T) { scene(t, postgresFleet(t)) }) })
	both.Wait()
}

// defaultClient has the client preset with no settings, on one connection.
type defaultClient struct {
	payments paymentv1.PaymentServiceClient
	resolver *manual.Resolver
}

func dialDefault(t *testing.T, addr string) *defaultClient {
	t.Helper()
	replicas := manual.NewBuilderWithScheme("fleet")
	replicas.InitialState(addresses(addr))
	options, err := interceptors.DialOptions(interceptors.ClientConfig{})
	must(t, err)
	conn, err := grpc.NewClient("fleet:///payments",
		append(options, grpc.WithResolvers(replicas), grpc.WithNoProxy(), grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	return &defaultClient{paymentv1.NewPaymentServiceClient(conn), replicas}
}

func addresses(addrs ...string) (state resolver.State) {
	for _, addr := range addrs {
		state.Addresses = append(state.Addresses, resolver.Address{Addr: addr})
	}
	return state
}

type answer struct {
	id  string
	err error
}

// chargeOrders starts a call for each order. The function that it returns waits for their answers.
func (c *defaultClient) chargeOrders(ctx context.Context) func() []answer {
	answers := make([]answer, orders)
	var calls sync.WaitGroup
	for i := range answers {
		calls.Go(func() {
			reply, err := c.payments.Charge(ctx, request(), retry.WithKey("order-"+strconv.Itoa(i)))
			answers[i] = answer{reply.GetCharge().GetId(), err}
		})
	}
	return func() []answer {
		calls.Wait()
		return answers
	}
}

// chargeIDs wants every answer to be a success.
func chargeIDs(t *testing.T, answers []answer) (ids []string) {
	t.Helper()
	for _, a := range answers {
		must(t, a.err)
		ids = append(ids, a.id)
	}
	return ids
}

// chargeOnceItCan repeats the charge with the key "k" while it is refused for one of the reasons, and returns its id.
func (s *server) chargeOnceItCan(reasons ...refusal.Reason) string {
	s.t.Helper()
	for poll := time.Tick(50 * time.Millisecond); ; <-poll {
		if charge, err := s.charge(s.ctx, "k", request()); !slices.Contains(reasons, reason(err)) {
			must(s.t, err)
			return charge.GetId()
		}
	}
}

// wantLedger wants these charges in the ledger, and no others.
func (s *server) wantLedger(ids []string) {
	s.t.Helper()
	got, want := slices.Sorted(slices.Values(s.ledger(s.ctx))), slices.Sorted(slices.Values(ids))
	if !slices.Equal(got, want) {
		s.t.Errorf("the ledger has %v, and the callers got %v", got, want)
	}
}
