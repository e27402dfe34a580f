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
	"github.com/grpcguard/grpcguard/dedupe/internal/batchstore"
)

// apply sends a batch to the SQL function grpcguard_apply, which can change each record only once.
// So if several steps would change one record, all but the first are sent as reads, and
// batchstore sends them again if they still have work to do.
func apply(ctx context.Context, pool *pgxpool.Pool, steps []*batchstore.Step) error {
	var batch arrays
	writers := make(map[dedupe.ID]*batchstore.Step, len(steps))
	for _, step := range steps {
		switch r := &step.In; {
		case r.Kind == batchstore.Get || writers[r.ID] != nil:
			batch.add(byte(batchstore.Get), r, nil)
		case r.Kind == batchstore.Claim:
			writers[r.ID] = step
			batch.add(r.Letter(), r, r.Key.Bytes())
		default:
			writers[r.ID] = step
			batch.add(r.Letter(), r, r.Outcome)
		}
	}

	records := map[dedupe.ID]dedupe.Record{}
	err := query(ctx, pool, applySQL, batch.params(), func(row pgx.Rows) error {
		var id dedupe.ID
		columns := row.RawValues()
		if copy(id[:], columns[0]); columns[1] == nil { // A row with only an id reports a change.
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
	case state == lockTimeout && len(steps) == 1:
		steps[0].Out = batchstore.Answer{Locked: true}
		return nil
	}
	for _, step := range steps {
		step.Out.Record = records[step.In.ID]
	}
	return err
}

// arrays is a batch of steps as the parallel arrays that grpcguard_apply takes.
type arrays struct {
	kinds                               pgtype.FlatArray[byte]
	leases, ttls                        []int64
	ids, owners, fingerprints, payloads [][]byte
}

func (a *arrays) add(kind byte, r *batchstore.Request, payload []byte) {
	a.kinds, a.ids, a.owners = append(a.kinds, kind), append(a.ids, r.ID[:]), append(a.owners, r.Owner[:])
	a.leases, a.ttls = append(a.leases, r.Duration.Microseconds()), append(a.ttls, r.TTL.Microseconds())
	a.fingerprints, a.payloads = append(a.fingerprints, r.Fingerprint[:]), append(a.payloads, payload)
}

func (a *arrays) params() []param {
	return []param{
		{pgtype.QCharArrayOID, a.kinds},
		{pgtype.ByteaArrayOID, a.ids}, {pgtype.ByteaArrayOID, a.owners},
		{pgtype.Int8ArrayOID, a.leases}, {pgtype.Int8ArrayOID, a.ttls},
		{pgtype.ByteaArrayOID, a.fingerprints}, {pgtype.ByteaArrayOID, a.payloads},
		{pgtype.Int2OID, int16(dedupe.Format)},
	}
}

// These are SQLSTATE codes.
const diskFull, lockTimeout, undefinedTable = "53100", "55P03", "42P01"

// separable reports whether a batch may have failed because of a single step, and not because of
// the server or the connection. Such a batch is split and sent again, so that the other steps succeed.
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
