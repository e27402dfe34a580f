package main

import (
	"context"
	_ "embed"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/dedupe/pgstore"
	"github.com/grpcguard/grpcguard/internal/testkit/testserver"
)

//go:embed sql/postgres_schema.sql
var postgresSchema string

// dedupePostgres gives both sides a server with its default durability, and a pool of pgx's default size.
func dedupePostgres() row { return dedupeOnPool("dedupe-postgres", 4, "") }

// dedupePostgresWide lets the peer's commits share fsyncs, as they do in a large pool.
func dedupePostgresWide() row {
	r := dedupeOnPool("dedupe-postgres-pool-32", 0, "&pool_max_conns=32")
	r.brief = true
	return r
}

func dedupeOnPool(name string, target float64, poolSettings string) row {
	return row{
		name: name, target: target, callers: 64,
		ours:  ourDedupeOn(func(t *turn) (dedupe.Store, error) { return openPostgresStore(t, poolSettings) }),
		peers: []side{{"pgx: INSERT, then UPDATE", func(t *turn) error { return pgxDedupe(t, poolSettings) }}},
	}
}

func (t *turn) postgresPool(settings string) (*pgxpool.Pool, error) {
	server, err := startServer(t, testserver.StartPostgres)
	if err != nil {
		return nil, err
	}
	pool, err := pgxpool.New(context.Background(), server.URL("postgres")+settings)
	if err == nil {
		t.cleanup(func() error { pool.Close(); return nil })
	}
	return pool, err
}

func openPostgresStore(t *turn, poolSettings string) (dedupe.Store, error) {
	pool, err := t.postgresPool(poolSettings)
	if err != nil {
		return nil, err
	}
	return keep(t)(pgstore.Open(context.Background(), pool, pgstore.Config{}))
}

// pgxDedupe commits one prepared statement to claim a key, and one to complete it.
func pgxDedupe(t *turn, poolSettings string) error {
	pool, err := t.postgresPool(poolSettings)
	if err != nil {
		return err
	}
	ctx := context.Background()
	if _, err := pool.Exec(ctx, postgresSchema); err != nil {
		return err
	}
	return dedupeJobs(t, func(j job) (reply []byte, err error) {
		claimed, err := pool.Exec(ctx, claimSQL, j.key())
		if err != nil {
			return nil, err
		}
		if claimed.RowsAffected() == 0 {
			var stored []byte
			err := pool.QueryRow(ctx, replaySQL, j.key()).Scan(&stored)
			return stored, err
		}
		reply = j.run()
		_, err = pool.Exec(ctx, completeSQL, j.key(), reply)
		return reply, err
	})
}
