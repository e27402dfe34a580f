package pgstore

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// schemaVersion is the number of the last sql/schema_N.sql. Each of those files is run once, in order.
const schemaVersion = 1

// migrate brings the schema up to schemaVersion. It looks before it creates anything,
// so a role that may not create tables can open a store whose schema is current.
func migrate(ctx context.Context, pool *pgxpool.Pool, log *slog.Logger) error {
	const unprepared = pgx.QueryExecModeSimpleProtocol
	return pgx.BeginTxFunc(ctx, pool, pgx.TxOptions{BeginQuery: beginSQL}, func(tx pgx.Tx) error {
		// The advisory lock lets one replica migrate while the others wait. The timeouts keep
		// a replica that stalls with the lock from blocking the others for ever.
		if _, err := tx.Exec(ctx, `SET LOCAL lock_timeout = '60s'; SET LOCAL idle_in_transaction_session_timeout = '30s';
			SELECT pg_advisory_xact_lock(hashtext('grpcguard_migrations'))`, unprepared); err != nil {
			return err
		}
		var started, fsync bool
		if err := tx.QueryRow(ctx, `SELECT
			EXISTS (SELECT FROM pg_tables WHERE tablename = 'grpcguard_migrations' AND schemaname = ANY (current_schemas(false))),
			current_setting('fsync')::boolean`, unprepared).Scan(&started, &fsync); err != nil {
			return err
		}
		if !fsync {
			log.WarnContext(ctx, "pgstore: the server has fsync off, so a crash of its machine can lose records")
		}
		if !started {
			if _, err := tx.Exec(ctx, "CREATE TABLE grpcguard_migrations (version integer PRIMARY KEY)", unprepared); err != nil {
				return err
			}
		}

		var version int
		if err := tx.QueryRow(ctx, "SELECT coalesce(max(version), 0) FROM grpcguard_migrations", unprepared).Scan(&version); err != nil {
			return err
		}
		if version > schemaVersion {
			return fmt.Errorf("the schema is version %d, and this program knows only %d: upgrade the program", version, schemaVersion)
		}
		for version++; version <= schemaVersion; version++ {
			script := fmt.Sprintf("%s; INSERT INTO grpcguard_migrations VALUES (%d)", source(fmt.Sprint("schema_", version)), version)
			if err := tx.Conn().PgConn().Exec(ctx, script).Close(); err != nil {
				return fmt.Errorf("migration %d: %w", version, err)
			}
		}
		return nil
	})
}
