//go:build unix

package checkout_test

import (
	"context"
	"crypto/rand"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/grpcguard/grpcguard/dedupe"
	paymentv1 "github.com/grpcguard/grpcguard/gen/payment/v1"
	"github.com/grpcguard/grpcguard/interceptors"
	"github.com/grpcguard/grpcguard/interceptors/caller"
)

// shop is all that the handler changes: its database, and a guarded server with the warehouse
// and billing. Their handlers take effect every time that they run.
type shop struct {
	paymentv1.UnimplementedWarehouseServiceServer
	paymentv1.UnimplementedBillingServiceServer
	t    *testing.T
	db   *pgxpool.Pool
	addr string

	soldOut, noFunds atomic.Bool

	mu      sync.Mutex
	effects []string
}

func openShop(t *testing.T) *shop {
	name, err := postgres.NewDatabase(t.Context())
	must(t, err)
	db, err := pgxpool.New(t.Context(), postgres.URL(name))
	must(t, err)
	t.Cleanup(db.Close)
	s := &shop{t: t, db: db}
	s.exec("CREATE TABLE orders (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), payment text NOT NULL, shipment text NOT NULL)")

	store, err := dedupe.NewMemoryStore(dedupe.MemoryConfig{})
	must(t, err)
	t.Cleanup(func() { must(t, store.Close()) })
	guard, err := interceptors.NewServer(store, caller.SingleTenant(), interceptors.ServerConfig{})
	must(t, err)
	server := grpc.NewServer(guard.Options()...)
	t.Cleanup(func() { must(t, guard.Shutdown(server, patience)) })
	paymentv1.RegisterWarehouseServiceServer(server, s)
	paymentv1.RegisterBillingServiceServer(server, s)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	go func() { _ = server.Serve(listener) }()
	s.addr = listener.Addr().String()
	return s
}

func (s *shop) exec(sql string) {
	s.t.Helper()
	_, err := s.db.Exec(s.t.Context(), sql)
	must(s.t, err)
}

// record notes an effect, and returns a new id for it.
func (s *shop) record(effect string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.effects = append(s.effects, effect)
	return rand.Text()
}

func (s *shop) Reserve(context.Context, *paymentv1.ReserveRequest) (*paymentv1.ReserveResponse, error) {
	if s.soldOut.Load() {
		return nil, status.Error(codes.FailedPrecondition, "sold out")
	}
	return &paymentv1.ReserveResponse{ReservationId: s.record("reserve"), PriceMinor: 1000}, nil
}

func (s *shop) Release(context.Context, *paymentv1.ReleaseRequest) (*paymentv1.ReleaseResponse, error) {
	s.record("release")
	return &paymentv1.ReleaseResponse{}, nil
}

func (s *shop) Ship(context.Context, *paymentv1.ShipRequest) (*paymentv1.ShipResponse, error) {
	return &paymentv1.ShipResponse{ShipmentId: s.record("ship")}, nil
}

func (s *shop) Collect(context.Context, *paymentv1.CollectRequest) (*paymentv1.CollectResponse, error) {
	if s.noFunds.Load() {
		return nil, status.Error(codes.FailedPrecondition, "no funds")
	}
	return &paymentv1.CollectResponse{PaymentId: s.record("collect")}, nil
}

func (s *shop) wantEffects(want ...string) {
	s.t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Equal(s.effects, want) {
		s.t.Errorf("the downstream effects are %v, want %v", s.effects, want)
	}
}

func (s *shop) wantOrders(ids ...string) {
	s.t.Helper()
	rows, _ := s.db.Query(s.t.Context(), "SELECT id::text FROM orders") // CollectRows returns its error.
	got, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil || !slices.Equal(got, ids) {
		s.t.Errorf("the orders are %v, %v; want %v", got, err, ids)
	}
}
