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

// pageRows is how many rows one step of expiry or of listing touches.
// It is small because all other steps wait for the one connection meanwhile.
const pageRows = 256

// Config tunes a Store. The zero value is safe.
type Config struct {
	// Logger gets warnings about expiry. The default is slog.Default.
	Logger *slog.Logger
}

// Store is a dedupe.Store in a SQLite file. It is safe for concurrent use.
type Store struct {
	steps      *batchstore.Steps
	db         *sql.DB
	stmts      statements
	closeSteps func()
	stopExpiry func()
}

var _ dedupe.Store = (*Store)(nil)

// Open opens the file at path, whose folder must exist, and creates or migrates its tables.
// The store makes its own connection, because its durability depends on that connection's settings.
func Open(ctx context.Context, path string, cfg Config) (*Store, error) {
	db, err := sqlitefile.Open(ctx, path, migrate)
	if err != nil {
		return nil, fmt.Errorf("sqlitestore: open %q: %w", path, err)
	}
	db.SetMaxOpenConns(1) // SQLite allows one writer, and waiting for the connection is fairer than polling for its lock.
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

// Claim creates a running record or takes over an unknown one, as [dedupe.Store] describes, and
// returns the record as it then stands. It returns dedupe.ErrStoreFull if the disk is full.
func (s *Store) Claim(ctx context.Context, claim dedupe.Claim) (dedupe.Record, error) {
	return s.steps.Claim(ctx, claim)
}

// Renew makes the lease end lease.Duration from now.
// It returns dedupe.ErrNotOwner unless lease.Owner holds the record.
func (s *Store) Renew(ctx context.Context, lease dedupe.Lease) error {
	return s.steps.Renew(ctx, lease)
}

// Complete makes the record done, and keeps its outcome for lease.TTL.
// It returns dedupe.ErrNotOwner unless lease.Owner holds the record.
func (s *Store) Complete(ctx context.Context, lease dedupe.Lease, outcome []byte) error {
	return s.steps.Complete(ctx, lease, outcome)
}

// Release deletes an unfinished record, which frees its key.
// It returns dedupe.ErrNotOwner unless lease.Owner holds the record.
func (s *Store) Release(ctx context.Context, lease dedupe.Lease) error {
	return s.steps.Release(ctx, lease)
}

// Get returns the record, or the zero Record if there is none.
func (s *Store) Get(ctx context.Context, id dedupe.ID) (dedupe.Record, error) {
	return s.steps.Get(ctx, id)
}

// Forget deletes the record, if any, whatever its state and owner.
func (s *Store) Forget(ctx context.Context, id dedupe.ID) error {
	return s.steps.Forget(ctx, id)
}

// ListUnknown yields the unknown records. It reads the whole table, a page at a time,
// and holds no connection while the caller's loop runs.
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
