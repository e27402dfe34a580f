package ledger

import (
	"context"
	"database/sql"
	"errors"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

// settings make each transaction take the write lock as it begins, and be on disk once it commits.
const settings = "_txlock=immediate&_pragma=busy_timeout(5000)&_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)&_pragma=fullfsync(1)"

// openFile opens the SQLite file, or creates it with its table.
func openFile(ctx context.Context, path string) (*sql.DB, error) {
	// SQLite would create a file that other users can read.
	file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if err == nil {
		err = file.Close()
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	db, err := sql.Open("sqlite", "file:"+url.PathEscape(filepath.ToSlash(path))+"?"+settings)
	if err != nil {
		return nil, err
	}
	// Switching a new file to WAL fails at once, without waiting, if another server is doing the same.
	for start := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		if _, err = db.ExecContext(ctx, schemaSQL); err == nil {
			return db, nil
		}
		if !busy(err) || time.Since(start) > txTimeout {
			return nil, errors.Join(err, db.Close())
		}
	}
}

func busy(err error) bool {
	e, ok := errors.AsType[*sqlite.Error](err)
	return ok && e.Code()&0xff == sqlite3.SQLITE_BUSY // The low byte is the primary result code.
}
