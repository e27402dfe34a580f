package redisstore

import (
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/dedupe/internal/batchstore"
)

// The layout of a record, which steps.lua describes.
const (
	ownerAt, fingerprintAt, stateAt = 1, 17, 49
	ttlDigits                       = 15
	unfinished, done                = 'r', 'd'
)

var errNotARecord = errors.New("redisstore: a key under the prefix does not hold a record")

func appendOwner(b []byte, r *batchstore.Request) []byte {
	return append(append(slices.Grow(b, fingerprintAt), dedupe.Format), r.Owner[:]...)
}

// appendRest adds the end of the record that a step writes. The script keeps what comes before it.
func appendRest(b []byte, r *batchstore.Request) []byte {
	switch r.Kind {
	case batchstore.Claim:
		return slices.Concat(b, r.Fingerprint[:], []byte{unfinished}, r.Key.Bytes(), digits(r.TTL))
	case batchstore.Renew:
		return append(b, digits(r.TTL)...)
	case batchstore.Complete:
		return slices.Concat(b, []byte{done}, r.Outcome)
	}
	return b
}

// digits spells a TTL in ttlDigits, by adding a leading 1 and cutting it off.
func digits(ttl time.Duration) []byte { return strconv.AppendInt(nil, 1e15+millis(ttl), 10)[1:] }

// lifetime returns the milliseconds that the record lives after a step writes it.
func lifetime(r *batchstore.Request) int64 {
	if r.Kind == batchstore.Complete {
		return millis(r.TTL)
	}
	return millis(r.TTL) + (r.Duration + time.Millisecond - 1).Milliseconds()
}

// millis rounds a TTL up, since Redis takes no less than a millisecond.
func millis(ttl time.Duration) int64 { return max((ttl + time.Millisecond - 1).Milliseconds(), 1) }

type record struct {
	format             int
	owner, fingerprint []byte
	key, outcome       []byte // One or the other.
	leaseLeft          time.Duration
}

// parseRecord reads only the format of a record that another version wrote.
func parseRecord(value string) (record, error) {
	if value != "" && value[0] != dedupe.Format {
		return record{format: int(value[0])}, nil
	}
	if len(value) <= stateAt+1 {
		return record{}, errNotARecord
	}
	b := []byte(value)
	r, rest := record{format: dedupe.Format, owner: b[ownerAt:fingerprintAt], fingerprint: b[fingerprintAt:stateAt]}, b[stateAt+1:]
	switch {
	case b[stateAt] == done:
		r.outcome = rest
	case b[stateAt] == unfinished && len(rest) > ttlDigits:
		r.key = rest[:len(rest)-ttlDigits]
	default:
		return record{}, errNotARecord
	}
	return r, nil
}

func (r record) view() dedupe.Record {
	return batchstore.Record(r.format, r.owner, r.fingerprint, r.outcome, r.leaseLeft > 0)
}
