//go:build unix

package checkout_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/exec"
	"path"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/dedupe/pgstore"
	"github.com/grpcguard/grpcguard/examples/checkout"
	paymentv1 "github.com/grpcguard/grpcguard/gen/payment/v1"
	"github.com/grpcguard/grpcguard/interceptors"
	"github.com/grpcguard/grpcguard/interceptors/caller"
	"github.com/grpcguard/grpcguard/internal/testkit/testserver"
)

// The environment that makes the test binary a replica.
const databaseEnv, downstreamEnv, momentEnv = "CHECKOUT_TEST_DATABASE", "CHECKOUT_TEST_DOWNSTREAM", "CHECKOUT_TEST_MOMENT"

// postgres is shared. Each test has a database of its own.
var postgres *testserver.Postgres

func TestMain(m *testing.M) {
	if os.Getenv(databaseEnv) != "" {
		log.Fatal(runReplica(context.Background()))
	}
	var err error
	if postgres, err = testserver.StartPostgres(); err != nil {
		log.Fatal(err)
	}
	goleak.VerifyTestMain(stopsPostgres{m})
}

type stopsPostgres struct{ *testing.M }

func (m stopsPostgres) Run() int {
	defer func() { _ = postgres.Close() }()
	return m.M.Run()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func dial(addr string, first ...grpc.DialOption) (*grpc.ClientConn, error) {
	guard, err := interceptors.DialOptions(interceptors.ClientConfig{})
	if err != nil {
		return nil, err
	}
	return grpc.NewClient(addr, append(append(first, guard...), grpc.WithTransportCredentials(insecure.NewCredentials()))...)
}

func connect(t *testing.T, addr string) *grpc.ClientConn {
	conn, err := dial(addr)
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

func newService(db *pgxpool.Pool, downstream *grpc.ClientConn) *checkout.Service {
	return &checkout.Service{DB: db, Warehouse: paymentv1.NewWarehouseServiceClient(downstream), Billing: paymentv1.NewBillingServiceClient(downstream)}
}

// runReplica is the main function of a checkout server in a process of its own. It prints its address.
func runReplica(ctx context.Context) error {
	go func() {
		_, _ = io.ReadAll(os.Stdin) // It closes when the test's process ends, however that ends.
		os.Exit(1)
	}()
	stop := stopAt(os.Getenv(momentEnv))
	cfg, err := pgxpool.ParseConfig(os.Getenv(databaseEnv))
	if err != nil {
		return err
	}
	cfg.ConnConfig.Tracer = stop
	db, err := pgxpool.NewWithConfig(ctx, cfg)
	if err != nil {
		return err
	}
	store, err := pgstore.Open(ctx, db, pgstore.Config{})
	if err != nil {
		return err
	}
	guard, err := interceptors.NewServer(store, caller.SingleTenant(), interceptors.ServerConfig{Dedupe: dedupe.Config{Lease: 2 * time.Second}})
	if err != nil {
		return err
	}
	downstream, err := dial(os.Getenv(downstreamEnv), grpc.WithChainUnaryInterceptor(stop.afterCall))
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	server := grpc.NewServer(guard.Options()...)
	paymentv1.RegisterCheckoutServiceServer(server, newService(db, downstream))
	fmt.Println(listener.Addr())
	return server.Serve(listener)
}

// stopAt names the moment at which a replica's handler prints that name and waits to be killed.
// It watches the handler's connections, so that the handler itself needs no hooks.
type stopAt string

func (s stopAt) reached(moment string) {
	if moment == string(s) {
		fmt.Println(moment)
		select {}
	}
}

func (s stopAt) afterCall(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	defer s.reached("after " + path.Base(method))
	return invoke(ctx, method, req, reply, conn, opts...)
}

func (s stopAt) TraceQueryStart(ctx context.Context, _ *pgx.Conn, query pgx.TraceQueryStartData) context.Context {
	if inHandler(ctx) && query.SQL == "commit" {
		s.reached("before the commit")
	}
	return ctx
}

func (s stopAt) TraceQueryEnd(ctx context.Context, _ *pgx.Conn, query pgx.TraceQueryEndData) {
	if inHandler(ctx) && query.CommandTag.String() == "COMMIT" {
		s.reached("after the commit")
	}
}

func inHandler(ctx context.Context) bool {
	_, ok := grpc.Method(ctx)
	return ok
}

// replica is a checkout server's process, and a retrying client of it.
type replica struct {
	paymentv1.CheckoutServiceClient
	process *os.Process
	output  *bufio.Scanner
}

func (s *shop) startReplica(moment string) replica {
	cmd := exec.CommandContext(s.t.Context(), os.Args[0])
	cmd.Env = append(os.Environ(), databaseEnv+"="+s.db.Config().ConnString(), downstreamEnv+"="+s.addr, momentEnv+"="+moment)
	cmd.Stderr = s.t.Output()
	_, err := cmd.StdinPipe()
	must(s.t, err)
	stdout, err := cmd.StdoutPipe()
	must(s.t, err)
	must(s.t, cmd.Start())
	s.t.Cleanup(func() { _ = cmd.Wait() }) // The end of the test has killed it.
	output := bufio.NewScanner(stdout)
	if !output.Scan() {
		s.t.Fatal("the replica did not start")
	}
	return replica{paymentv1.NewCheckoutServiceClient(connect(s.t, output.Text())), cmd.Process, output}
}
