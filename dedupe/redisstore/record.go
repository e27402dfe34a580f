package redisstore

import (
	"errors"
	"strconv"
	"time"

	"github.com/grpcguard/grpcguard/dedupe"
)

// The layout of a record, which steps.lua describes.
const (
	ownerAt, fingerprintAt, stateAt = 1, 17, 49
	leaseEndDigits                  = 15
	unfinished, done                = 'r', 'd'
)

var errNotARecord = errors.New("redisstore: a key under the prefix does not hold a record")

type record struct {
	format                           int
	owner, fingerprint, key, outcome []byte
	leaseEnd                         time.Time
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
	if b[stateAt] == done {
		r.outcome = rest
		return r, nil
	}
	if b[stateAt] != unfinished || len(rest) < leaseEndDigits {
		return record{}, errNotARecord
	}
	leaseEnd, err := strconv.ParseInt(value[len(value)-leaseEndDigits:], 10, 64)
	if err != nil {
		return record{}, errNotARecord
	}
	r.key, r.leaseEnd = rest[:len(rest)-leaseEndDigits], time.UnixMilli(leaseEnd)
	return r, nil
}
