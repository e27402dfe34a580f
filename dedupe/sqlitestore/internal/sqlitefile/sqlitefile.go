// Package sqlitefile opens a SQLite file for durable use by several processes.
package sqlitefile

import (
	"context"
	"database/sql"
	"errors"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"time"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

// openTimeout is how long Open waits for other processes that are setting the file up.
const openTimeout = 10 * time.Second

// creating keeps this process from opening a file while it is being created:
// closing any handle to a file drops all of the process's locks on it.
var creating sync.Mutex

// Open opens the file, or creates it for its owner alone, and runs migrate in a transaction.
// Every transaction takes the write lock as it begins, and is on disk once it commits.
func Open(ctx context.Context, path string, migrate func(context.Context, *sql.Tx) error) (*sql.DB, error) {
	if path == "" {
		return nil, errors.New("the path is empty")
	}
	path, err := filepath.Abs(path) // Also keeps ":memory:" a file.
	if err != nil {
		return nil, err
	}
	if err := create(path); err != nil {
		return nil, err
	}
	settings := url.Values{
		"_txlock": {"immediate"},
		"_pragma": {"busy_timeout(5000)", "journal_mode(WAL)", "synchronous(FULL)", "fullfsync(1)"},
	}
	db, err := sql.Open("sqlite", "file:"+url.PathEscape(filepath.ToSlash(path))+"?"+settings.Encode())
	if err != nil {
		return nil, err
	}

	// Switching a new file to WAL fails at once, without waiting, if another process is doing the same.
	for start := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		err = InTx(ctx, db, func(tx *sql.Tx) error { return migrate(ctx, tx) })
		if Code(err) != sqlite3.SQLITE_BUSY || time.Since(start) > openTimeout {
			break
		}
	}
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

func create(path string) error {
	creating.Lock()
	defer creating.Unlock()
	file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	return file.Close()
}

// InTx runs fn in a transaction, which commits if fn returns nil.
func InTx(ctx context.Context, db *sql.DB, fn func(*sql.Tx) error) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // After a commit it does nothing.
	if err := fn(tx); err != nil {
		return err
	}
	return tx.Commit()
}

// Code returns the primary SQLite result code in err, or 0.
func Code(err error) int {
	if e, ok := errors.AsType[*sqlite.Error](err); ok {
		return e.Code() & 0xff
	}
	return 0
}
