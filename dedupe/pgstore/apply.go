package pgstore

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/internal/batchstore"
)

// apply sends a batch to grpcguard_apply. Of the steps that would change one record, only the
// first is sent as it is. The others only read it, and are tried again if they still have work to do.
func apply(ctx context.Context, pool *pgxpool.Pool, steps []*batchstore.Step) error {
	n := len(steps)
	var (
		kinds, leases, ttls                 = make([]byte, n), make([]int64, n), make([]int64, n)
		ids, owners, fingerprints, payloads = make([][]byte, n), make([][]byte, n), make([][]byte, n), make([][]byte, n)
		writers                             = make(map[dedupe.ID]*batchstore.Step, n)
	)
	for i, step := range steps {
		r := &step.In
		kinds[i], ids[i] = 'g', r.ID[:]
		if r.Kind == batchstore.Get || writers[r.ID] != nil {
			continue
		}
		writers[r.ID] = step
		kinds[i], owners[i], leases[i], ttls[i], payloads[i] = r.Letter(), r.Owner[:], r.Duration.Microseconds(), r.TTL.Microseconds(), r.Outcome
		if r.Kind == batchstore.Claim {
			fingerprints[i], payloads[i] = r.Fingerprint[:], r.Key.Bytes()
		}
	}

	records := map[dedupe.ID]dedupe.Record{}
	err := query(ctx, pool, applySQL, []param{
		{pgtype.QCharArrayOID, pgtype.FlatArray[byte](kinds)},
		{pgtype.ByteaArrayOID, ids}, {pgtype.ByteaArrayOID, owners},
		{pgtype.Int8ArrayOID, leases}, {pgtype.Int8ArrayOID, ttls},
		{pgtype.ByteaArrayOID, fingerprints}, {pgtype.ByteaArrayOID, payloads},
		{pgtype.Int2OID, int16(dedupe.Format)},
	}, func(row pgx.Rows) error {
		var id dedupe.ID
		columns := row.RawValues()
		if copy(id[:], columns[0]); columns[1] == nil {
			writers[id].Out.Changed = true
			return nil
		}
		var (
			format                      int
			owner, fingerprint, outcome []byte
			leaseIsLive                 bool
		)
		err := row.Scan(nil, &format, &owner, &fingerprint, &outcome, &leaseIsLive)
		records[id] = batchstore.Record(format, owner, fingerprint, outcome, leaseIsLive)
		return err
	})
	switch state := sqlState(err); {
	case state == diskFull:
		return fmt.Errorf("%w: %w", dedupe.ErrStoreFull, err)
	case state == lockTimeout && n == 1:
		steps[0].Out = batchstore.Answer{Locked: true}
		return nil
	}
	for _, step := range steps {
		step.Out.Record = records[step.In.ID]
	}
	return err
}

const diskFull, lockTimeout = "53100", "55P03"

// separable reports whether one step may have failed a batch, rather than the server or the connection.
func separable(err error) bool {
	state := sqlState(err)
	if state == "" {
		return false
	}
	switch state[:2] {
	case "22", "23", "40", "54", "P0", "XX": // Bad data, a constraint, a deadlock, a limit, a trigger, a damaged row.
		return true
	}
	return state == lockTimeout || state == diskFull
}

func sqlState(err error) string {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok && len(e.Code) == 5 {
		return e.Code
	}
	return ""
}
