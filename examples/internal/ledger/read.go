package ledger

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"iter"
	"time"
)

const pageSize = 256

// Get returns one of the account's charges, or ErrNotFound.
func (l *Ledger) Get(ctx context.Context, account, id string) (Charge, error) {
	return scan(l.db.QueryRowContext(ctx, selectSQL+"WHERE id = ? AND account = ?", id, account))
}

// List yields the charges that the account had when it began, oldest first, and stops at
// the first error. A slow consumer holds one page and no connection.
func (l *Ledger) List(ctx context.Context, account string) iter.Seq2[Charge, error] {
	return func(yield func(Charge, error) bool) {
		var last int64
		if err := l.db.QueryRowContext(ctx, "SELECT coalesce(max(seq), 0) FROM charges").Scan(&last); err != nil {
			yield(Charge{}, err)
			return
		}
		for after := int64(0); ; {
			page, err := l.page(ctx, account, after, last)
			if err != nil {
				yield(Charge{}, err)
				return
			}
			for _, c := range page {
				if !yield(c, nil) {
					return
				}
				after = c.seq
			}
			if len(page) < pageSize {
				return
			}
		}
	}
}

func (l *Ledger) page(ctx context.Context, account string, after, last int64) ([]Charge, error) {
	rows, err := l.db.QueryContext(ctx, selectSQL+"WHERE account = ? AND seq > ? AND seq <= ? ORDER BY seq LIMIT ?", account, after, last, pageSize)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var page []Charge
	for rows.Next() {
		c, err := scan(rows)
		if err != nil {
			return nil, err
		}
		page = append(page, c)
	}
	return page, rows.Err()
}

// scan reads one row of selectSQL.
func scan(row interface{ Scan(...any) error }) (Charge, error) {
	var (
		c       Charge
		labels  []byte
		created int64
	)
	switch err := row.Scan(&c.seq, &c.ID, &c.Account, &c.Reference, &c.Card, &c.AmountMinor, &c.Currency, &labels, &created); {
	case errors.Is(err, sql.ErrNoRows):
		return Charge{}, ErrNotFound
	case err != nil:
		return Charge{}, err
	}
	c.Created = time.UnixMicro(created)
	err := json.Unmarshal(labels, &c.Labels)
	return c, err
}
