package pgstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/dedupe/internal/batchstore"
	"github.com/grpcguard/grpcguard/dedupe/internal/expiry"
)

// lanes is how many of the pool's connections the store's steps use at once. With two,
// one batch runs while the other waits for the disk, and more would only make batches smaller.
const lanes = 2

// Config tunes a Store. The zero value is safe.
type Config struct {
	// Reserve is a small pool that nothing else uses, for renewing leases. The default is one
	// connection with the main pool's settings. Behind PgBouncer that connection shares PgBouncer's
	// pool with your transactions. If they can fill it, give a direct connection or another PgBouncer pool.
	Reserve *pgxpool.Pool
	// Logger gets warnings. The default is slog.Default.
	Logger *slog.Logger
}

// Store is a dedupe.Store in PostgreSQL. It is safe for concurrent use.
type Store struct {
	pool *pgxpool.Pool
	// steps goes through pool, which the store shares with the program's handlers.
	steps *batchstore.Steps
	// reserved goes through a connection that nothing else can take, so that handlers
	// which fill the pool cannot cost each other their leases or their outcomes.
	reserved *batchstore.Steps
	lead     atomic.Int64 // A time.Duration: see expire.go.
	closers  []func()
}

var _ dedupe.Store = (*Store)(nil)

// Open creates or migrates the store's tables, and returns a store that uses pool.
// The store does not close pool: close it after the store.
func Open(ctx context.Context, pool *pgxpool.Pool, cfg Config) (*Store, error) {
	if pool == nil {
		return nil, errors.New("pgstore: the pool is nil")
	}
	if err := migrate(ctx, pool, cmp.Or(cfg.Logger, slog.Default())); err != nil {
		return nil, fmt.Errorf("pgstore: %w", err)
	}
	s, reserve := &Store{pool: pool}, cfg.Reserve
	if reserve == nil {
		small := pool.Config()
		// One connection is enough. The pool may open a second, because a connection that has
		// died silently keeps its place in the pool for as long as pgx takes to close it.
		small.MinConns, small.MinIdleConns, small.MaxConns = 1, 0, 2
		var err error
		if reserve, err = pgxpool.NewWithConfig(context.WithoutCancel(ctx), small); err != nil {
			return nil, fmt.Errorf("pgstore: %w", err)
		}
		s.closers = append(s.closers, reserve.Close)
	}
	var closeSteps, closeReserved func()
	s.steps, closeSteps = through(pool, lanes)
	s.reserved, closeReserved = through(reserve, 1)
	s.closers = append(s.closers, closeReserved, closeSteps, expiry.Start(s.expire, cfg.Logger))
	return s, nil
}

// through returns steps that are batched over at most lanes of pool's connections.
func through(pool *pgxpool.Pool, lanes int) (*batchstore.Steps, func()) {
	return batchstore.New(batchstore.Config{
		Flush:     func(ctx context.Context, batch []*batchstore.Step) error { return apply(ctx, pool, batch) },
		Lanes:     lanes,
		Separable: separable,
	})
}

// Close waits for the steps in progress and closes the store's own connection. It always returns nil.
func (s *Store) Close() error {
	for _, closer := range slices.Backward(s.closers) {
		closer()
	}
	return nil
}

// Claim creates a running record or takes over an unknown one, as [dedupe.Store] describes, and
// returns the record as it then stands. It returns dedupe.ErrStoreFull if the server's disk is full.
func (s *Store) Claim(ctx context.Context, claim dedupe.Claim) (dedupe.Record, error) {
	s.noteLead(claim)
	return s.steps.Claim(ctx, claim)
}

// Renew makes the lease end lease.Duration from now.
// It returns dedupe.ErrNotOwner unless lease.Owner holds the record.
func (s *Store) Renew(ctx context.Context, lease dedupe.Lease) error {
	return either(s.reserved, s.steps, func(via *batchstore.Steps) error { return via.Renew(ctx, lease) })
}

// Complete makes the record done, and keeps its outcome for lease.TTL.
// It returns dedupe.ErrNotOwner unless lease.Owner holds the record.
func (s *Store) Complete(ctx context.Context, lease dedupe.Lease, outcome []byte) error {
	return either(s.steps, s.reserved, func(via *batchstore.Steps) error { return via.Complete(ctx, lease, outcome) })
}

// Release deletes an unfinished record, which frees its key.
// It returns dedupe.ErrNotOwner unless lease.Owner holds the record.
func (s *Store) Release(ctx context.Context, lease dedupe.Lease) error {
	return either(s.steps, s.reserved, func(via *batchstore.Steps) error { return via.Release(ctx, lease) })
}

// Get returns the record, or the zero Record if there is none.
func (s *Store) Get(ctx context.Context, id dedupe.ID) (dedupe.Record, error) {
	return s.steps.Get(ctx, id)
}

// Forget deletes the record, if any, whatever its state and owner.
func (s *Store) Forget(ctx context.Context, id dedupe.ID) error {
	return s.steps.Forget(ctx, id)
}

// either sends a step through first, or through second if first's pool has no connection to give.
// It is for the steps of work that is already running, which must get through when a pool is full.
func either(first, second *batchstore.Steps, step func(via *batchstore.Steps) error) error {
	err := step(first)
	if errors.Is(err, errNoConnection) {
		return step(second)
	}
	return err
}

// checkoutTimeout is how long a batch waits for one of a pool's connections.
const checkoutTimeout = time.Second

var errNoConnection = errors.New("pgstore: the pool gave no connection")

func checkOut(ctx context.Context, pool *pgxpool.Pool) (*pgxpool.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, checkoutTimeout)
	defer cancel()
	conn, err := pool.Acquire(ctx)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errNoConnection, err)
	}
	return conn, nil
}
