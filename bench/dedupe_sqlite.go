package main

import (
	"context"
	"database/sql"
	_ "embed"
	"errors"
	"net/url"
	"path/filepath"

	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/dedupe/sqlitestore"
)

//go:embed sql/sqlite_schema.sql
var sqliteSchema string

// sqliteSettings are sqlitestore's, so that the peer is as durable as our store. The driver is the one that sqlitestore registers.
const sqliteSettings = "_txlock=immediate&_pragma=busy_timeout(5000)&_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)&_pragma=fullfsync(1)"

func dedupeSQLite() row {
	return row{
		name: "dedupe-sqlite", target: 4, callers: 64,
		ours:  ourDedupeOn(openSQLiteStore),
		peers: []side{{"two SQLite statements", sqliteDedupe}},
	}
}

func openSQLiteStore(t *turn) (dedupe.Store, error) {
	dir, err := t.tempDir()
	if err != nil {
		return nil, err
	}
	return keep(t)(sqlitestore.Open(context.Background(), filepath.Join(dir, "records.db"), sqlitestore.Config{}))
}

// sqliteDedupe commits one prepared statement to claim a key, and one to complete it.
func sqliteDedupe(t *turn) error {
	dir, err := t.tempDir()
	if err != nil {
		return err
	}
	db, err := sql.Open("sqlite", "file:"+url.PathEscape(filepath.ToSlash(filepath.Join(dir, "records.db")))+"?"+sqliteSettings)
	if err != nil {
		return err
	}
	t.closeLater(db)
	db.SetMaxOpenConns(1) // SQLite has one writer. More connections would sleep in its busy handler.
	if _, err := db.Exec(sqliteSchema); err != nil {
		return err
	}

	claim, claimErr := db.Prepare(claimSQL)
	complete, completeErr := db.Prepare(completeSQL)
	replay, replayErr := db.Prepare(replaySQL)
	if err := errors.Join(claimErr, completeErr, replayErr); err != nil {
		return err
	}
	return dedupeJobs(t, func(j job) (reply []byte, err error) {
		claimed, err := claim.Exec(j.key())
		if err != nil {
			return nil, err
		}
		won, err := claimed.RowsAffected()
		if err != nil {
			return nil, err
		}
		if won == 0 {
			var stored []byte
			err := replay.QueryRow(j.key()).Scan(&stored)
			return stored, err
		}
		reply = j.run()
		_, err = complete.Exec(j.key(), reply)
		return reply, err
	})
}
