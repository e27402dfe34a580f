// Package ledger plays the card processor: a SQLite file with one row for each time
// that money was taken. Servers on one machine can share the file.
//
// It is deliberately not idempotent. Charging a payment twice adds two rows, so the
// ledger shows whether the guards in front of it work.
package ledger

import (
	"context"
	"database/sql"
	_ "embed" // The SQL is in its own files.
	"errors"
	"fmt"
	"maps"
	"time"
)

const (
	connections = 8
	maxGroup    = 512 // Requests in one transaction.
	txTimeout   = 10 * time.Second
)

var (
	// ErrNotFound means that the ledger has no such charge.
	ErrNotFound = errors.New("ledger: no such charge")
	// ErrInDoubt marks an error after which the charge may be in the ledger all the same.
	ErrInDoubt = errors.New("ledger: the charge may have been recorded")
)

var (
	//go:embed sql/schema.sql
	schemaSQL string
	//go:embed sql/insert.sql
	insertSQL string
	//go:embed sql/select.sql
	selectSQL string
)

// Payment is an order to take money.
type Payment struct {
	Account string
	// Reference is the merchant's name for the payment. Find looks it up; Charge only records it.
	Reference   string
	Card        string
	AmountMinor int64
	Currency    string
	Labels      map[string]string
}

func (p Payment) equal(q Payment) bool {
	return p.Account == q.Account && p.Reference == q.Reference && p.Card == q.Card &&
		p.AmountMinor == q.AmountMinor && p.Currency == q.Currency && maps.Equal(p.Labels, q.Labels)
}

// Charge is a payment that was made.
type Charge struct {
	Payment
	ID      string
	Created time.Time

	seq int64
}

// Ledger is safe for concurrent use.
type Ledger struct {
	db     *sql.DB
	insert *sql.Stmt

	// One goroutine, the writer, serves every request that needs the write lock.
	requests chan *request
	stop     context.CancelFunc
	stopped  chan struct{}
}

// Open opens or creates the ledger at path.
func Open(ctx context.Context, path string) (*Ledger, error) {
	db, err := openFile(ctx, path)
	if err != nil {
		return nil, fmt.Errorf("ledger: open %s: %w", path, err)
	}
	db.SetMaxOpenConns(connections)
	db.SetMaxIdleConns(connections)

	l := &Ledger{db: db, requests: make(chan *request), stopped: make(chan struct{})}
	if l.insert, err = db.PrepareContext(ctx, insertSQL); err != nil {
		return nil, errors.Join(fmt.Errorf("ledger: open %s: %w", path, err), db.Close())
	}
	running, stop := context.WithCancel(context.Background())
	l.stop = stop
	go l.write(running)
	return l, nil
}

// Close waits for the transaction in progress and closes the file.
func (l *Ledger) Close() error {
	l.stop()
	<-l.stopped
	return l.db.Close()
}
