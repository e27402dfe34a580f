package pgstore_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"go.uber.org/goleak"

	"github.com/grpcguard/grpcguard/dedupe/internal/storetest"
	"github.com/grpcguard/grpcguard/dedupe/pgstore"
	"github.com/grpcguard/grpcguard/internal/testkit/testserver"
)

var (
	must, claimOf = storetest.Must, storetest.Claim
	// server is shared by the tests that do not stop it. Each has a database of its own.
	server *testserver.Postgres
)

func TestMain(m *testing.M) {
	if os.Getenv(ownerEnv) != "" {
		runOwner()
		return
	}
	var err error
	if server, err = testserver.StartPostgres(); err != nil {
		log.Fatal(err)
	}
	goleak.VerifyTestMain(stopsServer{m})
}

type stopsServer struct{ *testing.M }

func (m stopsServer) Run() int {
	defer func() { _ = server.Close() }()
	return m.M.Run()
}

func databaseURL() string {
	name, err := server.NewDatabase(context.Background())
	if err != nil {
		log.Panic(err)
	}
	return server.URL(name)
}

// database is a pool, with the checks that tests make through it.
type database struct {
	*pgxpool.Pool
	t *testing.T
}

func connect(t *testing.T, url string) database {
	pool, err := pgxpool.New(t.Context(), url)
	must(t, err)
	t.Cleanup(pool.Close)
	return database{pool, t}
}

func (db database) open() *pgstore.Store {
	db.t.Helper()
	store, err := pgstore.Open(db.t.Context(), db.Pool, pgstore.Config{})
	must(db.t, err)
	db.t.Cleanup(func() { must(db.t, store.Close()) })
	return store
}

func (db database) exec(sql string) {
	db.t.Helper()
	_, err := db.Exec(db.t.Context(), sql)
	must(db.t, err)
}

// hold runs sql in a transaction that stays open until the test ends it, or ends.
func (db database) hold(sql string) pgx.Tx {
	tx, err := db.Begin(db.t.Context())
	must(db.t, err)
	db.t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	_, err = tx.Exec(db.t.Context(), sql)
	must(db.t, err)
	return tx
}

func (db database) hasRows(table string, want int) error {
	var got int
	if err := db.QueryRow(db.t.Context(), "SELECT count(*) FROM "+table, pgx.QueryExecModeExec).Scan(&got); err != nil || got == want {
		return err
	}
	return fmt.Errorf("%s has %d rows, want %d", table, got, want)
}
