package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/dedupe/sqlitestore"
	"github.com/grpcguard/grpcguard/examples/internal/ledger"
)

// data is all that the server remembers.
type data struct {
	ledger *ledger.Ledger
	store  store
}

type store interface {
	dedupe.Store
	io.Closer
}

func openData(ctx context.Context, cfg config) (d data, err error) {
	if err := os.MkdirAll(cfg.data, 0o700); err != nil {
		return d, fmt.Errorf("-data: %w", err)
	}
	if d.ledger, err = ledger.Open(ctx, filepath.Join(cfg.data, "ledger.db")); err != nil {
		return d, fmt.Errorf("-data: %w", err)
	}
	if d.store, err = openStore(ctx, cfg); err != nil {
		return d, errors.Join(fmt.Errorf("-store: %w", err), d.ledger.Close())
	}
	return d, nil
}

func openStore(ctx context.Context, cfg config) (store, error) {
	if cfg.store == "memory" {
		return dedupe.NewMemoryStore(dedupe.MemoryConfig{})
	}
	return sqlitestore.Open(ctx, filepath.Join(cfg.data, "idempotency.db"), sqlitestore.Config{})
}

func (d data) close() error { return errors.Join(d.store.Close(), d.ledger.Close()) }
