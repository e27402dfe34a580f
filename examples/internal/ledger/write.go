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
)

// request is a call of Charge or Find, which needs the file's write lock.
type request struct {
	ctx     context.Context
	payment Payment
	find    bool

	// The writer sets the answer, and then closes done.
	charge Charge
	err    error
	done   chan struct{}
}

// Charge takes the money, if the work in ctx still holds its idempotency key. The charge
// is on disk when it returns. After any error but ErrInDoubt, nothing was charged.
func (l *Ledger) Charge(ctx context.Context, p Payment) (Charge, error) {
	charge, err := l.send(&request{ctx: ctx, payment: p})
	if err != nil && ctx.Err() != nil { // We may have stopped waiting in the middle of its commit.
		err = errors.Join(ErrInDoubt, err)
	}
	return charge, err
}

// Find returns the charge that was made for p, or ErrNotFound.
//
// It takes the write lock, under which Charge checks its lease. So a Charge whose lease
// is lost has either committed already or never will, and ErrNotFound is final. That
// keeps a server that was only paused from charging after another has taken its key over.
func (l *Ledger) Find(ctx context.Context, p Payment) (Charge, error) {
	return l.send(&request{ctx: ctx, payment: p, find: true})
}

// send hands r to the writer and waits for its answer.
func (l *Ledger) send(r *request) (Charge, error) {
	r.done = make(chan struct{})
	select {
	case l.requests <- r:
	case <-l.stopped:
		return Charge{}, errors.New("ledger: closed")
	case <-r.ctx.Done():
		return Charge{}, r.ctx.Err()
	}
	select {
	case <-r.done:
		return r.charge, r.err
	case <-r.ctx.Done():
		return Charge{}, r.ctx.Err()
	}
}

// write is the writer's goroutine. Requests that wait together share one transaction, and so one
// fsync (group commit). With 50 callers, that more than doubles the server's charges a second.
func (l *Ledger) write(ctx context.Context) {
	defer close(l.stopped)
	for {
		select {
		case <-ctx.Done():
			return
		case first := <-l.requests:
			group := l.gather(first)
			err := l.commit(group)
			for _, r := range group {
				if err != nil {
					r.charge, r.err = Charge{}, err
				}
				close(r.done)
			}
		}
	}
}

// gather returns first and the requests that are already waiting behind it.
func (l *Ledger) gather(first *request) []*request {
	group := []*request{first}
	for len(group) < maxGroup {
		select {
		case r := <-l.requests:
			group = append(group, r)
		default:
			return group
		}
	}
	return group
}

// commit serves the requests in one transaction, which holds the write lock from its start.
func (l *Ledger) commit(group []*request) error {
	ctx, cancel := context.WithTimeout(context.Background(), txTimeout)
	defer cancel()
	tx, err := l.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // After a commit it does nothing.
	insert := tx.StmtContext(ctx, l.insert)
	for _, r := range group {
		if r.find {
			err = find(ctx, tx, r)
		} else {
			err = charge(insert, r)
		}
		if err != nil {
			return err
		}
	}
	if err := tx.Commit(); err != nil {
		return fmt.Errorf("%w: %w", ErrInDoubt, err)
	}
	return nil
}

// charge and find put their answer in the request. An error that they return fails the whole transaction.
func charge(insert *sql.Stmt, r *request) error {
	if r.err = dedupe.CheckLease(r.ctx); r.err != nil {
		return nil
	}
	c := Charge{Payment: r.payment, ID: "ch_" + strings.ToLower(rand.Text()), Created: time.Now().Truncate(time.Microsecond)}
	labels, err := json.Marshal(c.Labels)
	if err != nil {
		return err
	}
	r.charge = c
	_, err = insert.Exec(c.ID, c.Account, c.Reference, c.Card, c.AmountMinor, c.Currency, string(labels), c.Created.UnixMicro())
	return err
}

func find(ctx context.Context, tx *sql.Tx, r *request) error {
	// A key that is used again after its TTL brings the same reference. Only the newest charge can
	// belong to this use, and only if it is for the same payment. An identical payment from the
	// earlier use is mistaken for this one, which errs on the side of charging less.
	newest, err := scan(tx.QueryRowContext(ctx, selectSQL+"WHERE reference = ? ORDER BY seq DESC LIMIT 1", r.payment.Reference))
	switch {
	case err != nil && !errors.Is(err, ErrNotFound):
		return err
	case err == nil && newest.equal(r.payment):
		r.charge = newest
	default:
		r.err = ErrNotFound
	}
	return nil
}
