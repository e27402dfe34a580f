package sqlitestore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"time"

	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/dedupe/internal/batchstore"
	"github.com/grpcguard/grpcguard/dedupe/internal/expiry"
	"github.com/grpcguard/grpcguard/dedupe/sqlitestore/internal/sqlitefile"
)

// pageRows is how many rows one step of expiry or of listing touches, while other steps wait.
const pageRows = 256

// Config tunes a Store. The zero value is safe.
type Config struct {
	// Logger gets warnings about expiry. The default is slog.Default.
	Logger *slog.Logger
}

// Store is a dedupe.Store in a SQLite file. It is safe for concurrent use.
type Store struct {
	*steps
	db         *sql.DB
	stmts      statements
	closeSteps func()
	stopExpiry func()
}

type steps = batchstore.Steps

var _ dedupe.Store = (*Store)(nil)

// Open opens the file at path, whose folder must exist, and creates or migrates its tables.
// The store makes its own connection, because its durability rests on that connection's settings.
func Open(ctx context.Context, path string, cfg Config) (*Store, error) {
	db, err := sqlitefile.Open(ctx, path, migrate)
	if err != nil {
		return nil, fmt.Errorf("sqlitestore: open %q: %w", path, err)
	}
	db.SetMaxOpenConns(1) // SQLite has one writer, and waiting here is fairer than its busy loop.
	s := &Store{db: db}
	if s.stmts, err = prepare(ctx, db); err != nil {
		return nil, fmt.Errorf("sqlitestore: open %q: %w", path, errors.Join(err, db.Close()))
	}
	s.steps, s.closeSteps = batchstore.New(batchstore.Config{Flush: s.commit, Lanes: 1, Separable: separable})
	s.stopExpiry = expiry.Start(s.expire, cfg.Logger)
	return s, nil
}

// Close waits for the steps in progress and closes the file.
func (s *Store) Close() error {
	s.stopExpiry()
	s.closeSteps()
	return s.db.Close()
}

// ListUnknown implements dedupe.Store.
func (s *Store) ListUnknown(ctx context.Context) iter.Seq2[dedupe.Unresolved, error] {
	return batchstore.List(func(seq *int64) (found []dedupe.Unresolved, more bool, err error) {
		rows, err := s.stmts.list.QueryContext(ctx, *seq, time.Now().UnixMicro(), pageRows)
		if err != nil {
			return nil, false, err
		}
		defer rows.Close()
		for rows.Next() {
			more = true
			var leaseEnd int64
			var stored []byte
			if err := rows.Scan(seq, &leaseEnd, &stored); err != nil {
				return nil, false, err
			}
			if stored == nil {
				continue
			}
			key, err := dedupe.ParseKey(stored)
			if err != nil {
				return nil, false, err
			}
			found = append(found, dedupe.Unresolved{Key: key, Since: time.UnixMicro(leaseEnd)})
		}
		return found, more, rows.Err()
	})
}

func (s *Store) expire(ctx context.Context) (more bool, err error) {
	deleted, err := changes(s.stmts.expire.ExecContext(ctx, time.Now().UnixMicro(), pageRows))
	return deleted == pageRows, err
}
