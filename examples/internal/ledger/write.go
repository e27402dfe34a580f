package ledger

import (
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/internal/batch"
	"github.com/grpcguard/grpcguard/internal/sqlitefile"
)

// request is a call of Charge or Find, waiting for the write lock.
type request struct {
	ctx     context.Context
	payment Payment
	find    bool
}

type step = batch.Step[request, Charge]

// Charge takes the money, if the work in ctx still holds its idempotency key. The charge
// is on disk when it returns. After any error but ErrInDoubt, nothing was charged.
func (l *Ledger) Charge(ctx context.Context, p Payment) (Charge, error) {
	charge, err := l.locked.Do(ctx, request{ctx: ctx, payment: p})
	if err != nil && ctx.Err() != nil { // We may have stopped waiting in the middle of its commit.
		err = errors.Join(ErrInDoubt, err)
	}
	return charge, err
}

// Find returns the charge that was made for p, or ErrNotFound.
//
// It takes the write lock, under which Charge checks its lease. So a Charge whose lease
// is lost has either committed already or never will, and ErrNotFound is final.
func (l *Ledger) Find(ctx context.Context, p Payment) (Charge, error) {
	return l.locked.Do(ctx, request{ctx: ctx, payment: p, find: true})
}

// commit serves concurrent requests in one transaction, and so with one fsync.
func (l *Ledger) commit(ctx context.Context, steps []*step) error {
	committing := false
	err := sqlitefile.InTx(ctx, l.db, func(tx *sql.Tx) error { // BEGIN IMMEDIATE takes the write lock.
		insert := tx.StmtContext(ctx, l.insert)
		for _, s := range steps {
			var err error
			if s.In.find {
				err = find(ctx, tx, s)
			} else {
				err = charge(insert, s)
			}
			if err != nil {
				return err
			}
		}
		committing = true
		return nil
	})
	if err != nil && committing {
		return fmt.Errorf("%w: %w", ErrInDoubt, err)
	}
	return err
}

// charge and find put their answer in the step. An error that they return fails the whole transaction.
func charge(insert *sql.Stmt, s *step) error {
	if s.Err = dedupe.CheckLease(s.In.ctx); s.Err != nil {
		return nil
	}
	c := Charge{Payment: s.In.payment, ID: "ch_" + strings.ToLower(rand.Text()), Created: time.Now().Truncate(time.Microsecond)}
	labels, err := json.Marshal(c.Labels)
	if err != nil {
		return err
	}
	s.Out = c
	_, err = insert.Exec(c.ID, c.Account, c.Reference, c.Card, c.AmountMinor, c.Currency, string(labels), c.Created.UnixMicro())
	return err
}

func find(ctx context.Context, tx *sql.Tx, s *step) error {
	// A key that is used again after its TTL brings the same reference. Only the newest
	// charge can be this use's, and only if it is for the same payment.
	newest, err := scan(tx.QueryRowContext(ctx, selectSQL+"WHERE reference = ? ORDER BY seq DESC LIMIT 1", s.In.payment.Reference))
	switch {
	case err != nil && !errors.Is(err, ErrNotFound):
		return err
	case err == nil && newest.equal(s.In.payment):
		s.Out = newest
	default:
		s.Err = ErrNotFound
	}
	return nil
}
