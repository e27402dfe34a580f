// Package archive keeps the memory store's done records, which never change until they expire,
// in a form that the garbage collector need not scan: millions cost a collection almost nothing.
//
// Records are appended to logs of bytes, one for each TTL, so every log is in order of
// expiry. An index of plain numbers finds them.
package archive

import (
	"bytes"
	"encoding/binary"
	"slices"
	"time"
)

// Where a record's fields lie in a log.
const (
	fingerprintAt, ownerAt, expiresAt, callerAt, hashAt, lengthAt, outcomeAt = 32, 64, 80, 88, 90, 94, 96

	// A log's segments double in size between these, so an archive that is nearly empty is small.
	firstSegment, lastSegment = 1 << 10, 64 << 10
	// A longer outcome is kept apart, as it would waste too much at the end of a segment.
	maxInline = 2 << 10

	// Overhead is the most memory that a record takes beside its outcome, in a large archive.
	Overhead = outcomeAt + 32
)

// Record is a done record. The bytes of its Outcome are never changed or reused.
type Record struct {
	ID, Fingerprint [32]byte
	Owner           [16]byte
	Expires         time.Duration
	Caller          uint16
	Outcome         []byte // Not empty.
}

// Archive is not safe for concurrent use. Its zero value is empty.
// Its methods take, with each ID, a hash of it that the ID's author cannot predict.
type Archive struct {
	index    index
	logs     []log
	segments map[uint32]*segment
	created  uint32              // Numbers the segments, from 1.
	large    map[[32]byte][]byte // The outcomes that are not in a log.
}

type log struct {
	ttl      time.Duration
	segments []*segment // Oldest first, and at least one.
	swept    int        // How much of the first has expired.
}

type segment struct {
	number uint32
	data   []byte
}

// Len returns the number of records.
func (a *Archive) Len() int { return a.index.used }

// Add stores a copy of a record whose ID is not there. It must expire no earlier than others with the same ttl.
func (a *Archive) Add(hash uint32, r *Record, ttl time.Duration) {
	inline := r.Outcome
	if len(inline) > maxInline {
		if a.large == nil {
			a.large = map[[32]byte][]byte{}
		}
		a.large[r.ID], inline = bytes.Clone(r.Outcome), nil
	}
	s := a.room(ttl, outcomeAt+len(inline))
	offset := len(s.data)
	s.data = s.data[:offset+outcomeAt+len(inline)]

	b := s.data[offset:]
	*(*[32]byte)(b), *(*[32]byte)(b[fingerprintAt:]), *(*[16]byte)(b[ownerAt:]) = r.ID, r.Fingerprint, r.Owner
	binary.LittleEndian.PutUint64(b[expiresAt:], uint64(r.Expires))
	binary.LittleEndian.PutUint16(b[callerAt:], r.Caller)
	binary.LittleEndian.PutUint32(b[hashAt:], hash)
	binary.LittleEndian.PutUint16(b[lengthAt:], uint16(len(inline)))
	copy(b[outcomeAt:], inline)
	a.index.add(slot{hash, s.number, uint32(offset)})
}

// room returns the last segment of the log for ttl, which it adds if need be, with space for size bytes.
func (a *Archive) room(ttl time.Duration, size int) *segment {
	i := slices.IndexFunc(a.logs, func(l log) bool { return l.ttl == ttl })
	if i < 0 {
		i, a.logs = len(a.logs), append(a.logs, log{ttl: ttl})
	}
	l, capacity := &a.logs[i], firstSegment
	if n := len(l.segments); n > 0 {
		last := l.segments[n-1]
		if cap(last.data)-len(last.data) >= size {
			return last
		}
		capacity = min(2*cap(last.data), lastSegment)
	}
	if a.segments == nil {
		a.segments = map[uint32]*segment{}
	}
	a.created = max(a.created+1, 1)
	s := &segment{a.created, make([]byte, 0, max(capacity, size))}
	a.segments[s.number], l.segments = s, append(l.segments, s)
	return s
}

// Get fills r with the record of id, even an expired one, and reports whether there is one.
func (a *Archive) Get(hash uint32, id *[32]byte, r *Record) bool {
	i, b := a.find(hash, id)
	if i >= 0 {
		a.read(b, r)
	}
	return i >= 0
}

// Delete makes the record of id absent. Its place in the log is freed when it expires.
func (a *Archive) Delete(hash uint32, id *[32]byte) {
	if i, _ := a.find(hash, id); i >= 0 {
		a.index.delete(i)
		delete(a.large, *id)
	}
}

func (a *Archive) find(hash uint32, id *[32]byte) (position int, record []byte) {
	for i, at := range a.index.candidates(hash) {
		if b := a.segments[at.segment].data[at.offset:]; [32]byte(b) == *id {
			return i, b
		}
	}
	return -1, nil
}

func (a *Archive) read(b []byte, r *Record) {
	end := size(b)
	*r = Record{
		ID: [32]byte(b), Fingerprint: [32]byte(b[fingerprintAt:]), Owner: [16]byte(b[ownerAt:]),
		Expires: expires(b), Caller: binary.LittleEndian.Uint16(b[callerAt:]), Outcome: b[outcomeAt:end:end],
	}
	if end == outcomeAt {
		r.Outcome = a.large[r.ID]
	}
}

func size(b []byte) int { return outcomeAt + int(binary.LittleEndian.Uint16(b[lengthAt:])) }

func expires(b []byte) time.Duration { return time.Duration(binary.LittleEndian.Uint64(b[expiresAt:])) }

// Expire deletes records that have expired by now, and calls deleted for each. It visits at
// most limit of them, and reports whether it stopped for that reason.
func (a *Archive) Expire(now time.Duration, limit int, deleted func(Record)) (more bool) {
	for i := range a.logs {
		for l := &a.logs[i]; len(l.segments) > 0 && limit > 0; limit-- {
			s := l.segments[0]
			b := s.data[l.swept:]
			if expires(b) > now {
				break
			}
			// If the index points elsewhere, this record was deleted, and another may have its ID.
			here := slot{binary.LittleEndian.Uint32(b[hashAt:]), s.number, uint32(l.swept)}
			if position, _ := a.find(here.hash, (*[32]byte)(b)); position >= 0 && a.index.slots[position] == here {
				var r Record
				a.read(b, &r)
				a.index.delete(position)
				delete(a.large, r.ID)
				deleted(r)
			}
			if l.swept += size(b); l.swept == len(s.data) {
				delete(a.segments, s.number)
				l.segments[0] = nil
				l.segments, l.swept = l.segments[1:], 0
			}
		}
	}
	a.logs = slices.DeleteFunc(a.logs, func(l log) bool { return len(l.segments) == 0 })
	return limit == 0
}
