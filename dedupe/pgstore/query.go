package pgstore

import (
	"context"
	"embed"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

//go:embed sql
var files embed.FS

var (
	applySQL    = source("apply")
	commitSQL   = source("commit")
	expireSQL   = source("expire")
	listSQL     = source("list")
	settingsSQL = source("settings")
)

func source(name string) string {
	text, err := files.ReadFile("sql/" + name + ".sql")
	if err != nil {
		panic(err) // The names are constants.
	}
	return string(text)
}

// beginSQL overrides the database's default isolation level, because each statement of a step
// must see what other transactions have just committed.
const beginSQL = "BEGIN ISOLATION LEVEL READ COMMITTED"

// param is a query's argument, with the PostgreSQL type that it is sent as.
type param struct {
	oid   uint32
	value any
}

var binary = []int16{pgx.BinaryFormatCode}

// query runs sql in a transaction of its own, in one round trip, and calls scan for each row.
// The rows arrive before the commit does, so trust them only if query returns nil.
//
// It uses pgconn directly, because each of pgx's query modes has a drawback: it names a prepared
// statement, which an old PgBouncer loses, or takes a second round trip, or sends its arguments as text.
func query(ctx context.Context, pool *pgxpool.Pool, sql string, params []param, scan func(pgx.Rows) error) error {
	conn, err := checkOut(ctx, pool)
	if err != nil {
		return err
	}
	defer conn.Release()
	types, wire := conn.Conn().TypeMap(), conn.Conn().PgConn()

	oids, values := make([]uint32, len(params)), make([][]byte, len(params))
	for i, p := range params {
		oids[i] = p.oid
		if values[i], err = types.Encode(p.oid, pgx.BinaryFormatCode, p.value, []byte{}); err != nil {
			return err
		}
	}
	var batch pgconn.Batch
	batch.ExecParams(beginSQL, nil, nil, nil, nil)
	batch.ExecParams(settingsSQL, nil, nil, nil, nil)
	batch.ExecParams(sql, values, oids, binary, binary)
	batch.ExecParams("COMMIT", nil, nil, nil, nil)

	results := wire.ExecBatch(ctx, &batch)
	for i := 0; results.NextResult(); i++ {
		rows := pgx.RowsFromResultReader(types, results.ResultReader())
		for i == 2 && err == nil && rows.Next() { // Results 0 and 1 are those of beginSQL and settingsSQL.
			err = scan(rows)
		}
		rows.Close()
	}
	if err = errors.Join(err, results.Close()); err != nil && !wire.IsClosed() && wire.TxStatus() != 'I' {
		_ = wire.Exec(ctx, "ROLLBACK").Close() // If this fails too, the pool drops the connection.
	}
	return err
}
