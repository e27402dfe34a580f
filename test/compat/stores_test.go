package compat_test

import (
	_ "embed"
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/grpcguard/grpcguard/dedupe/pgstore"
	"github.com/grpcguard/grpcguard/dedupe/redisstore"
	"github.com/grpcguard/grpcguard/dedupe/sqlitestore"
	"github.com/grpcguard/grpcguard/internal/testkit/testserver"
)

var (
	//go:embed testdata/format1/records.sqlite
	sqliteFile []byte
	//go:embed testdata/format1/redis.json
	redisValues []byte
	//go:embed testdata/format1/postgres.sql
	postgresDump string
)

func TestFormat1InSQLite(t *testing.T) {
	path := filepath.Join(t.TempDir(), "records.db")
	must(t, os.WriteFile(path, sqliteFile, 0o600))
	store, err := sqlitestore.Open(t.Context(), path, sqlitestore.Config{})
	must(t, err)
	t.Cleanup(func() { must(t, store.Close()) })
	wantFormat1(t, store)
}

func TestFormat1InRedis(t *testing.T) {
	client, err := testserver.For(t, testserver.StartRedis).Client()
	must(t, err)
	t.Cleanup(client.Close)
	var entries []struct {
		Key   string
		Value []byte
		PTTL  int64
	}
	must(t, json.Unmarshal(redisValues, &entries))
	for _, e := range entries {
		must(t, client.Do(t.Context(), client.B().Set().Key(e.Key).Value(string(e.Value)).PxMilliseconds(e.PTTL).Build()).Error())
	}
	store, err := redisstore.Open(t.Context(), client, redisstore.Config{})
	must(t, err)
	t.Cleanup(func() { must(t, store.Close()) })
	wantFormat1(t, store)
}

func TestFormat1InPostgreSQL(t *testing.T) {
	url := testserver.For(t, testserver.StartPostgres).URL("postgres")
	restorer, err := pgconn.Connect(t.Context(), url) // Not from the pool: a dump changes its session's settings.
	must(t, err)
	must(t, restorer.Exec(t.Context(), postgresDump).Close())
	must(t, restorer.Close(t.Context()))

	pool, err := pgxpool.New(t.Context(), url)
	must(t, err)
	t.Cleanup(pool.Close)
	store, err := pgstore.Open(t.Context(), pool, pgstore.Config{})
	must(t, err)
	t.Cleanup(func() { must(t, store.Close()) })
	wantFormat1(t, store)
}
