// Package archive holds the memory store's done records, which are nearly all of its records
// and never change until they expire. It packs them into blocks of bytes with no pointers.
//
// That saves memory and garbage collection. With a million 200-byte replies, a record takes
// about 330 bytes and a collection about 2 ms of CPU. As structs in a Go map they take about
// 445 bytes and more than 100 ms, and one byte slice for each record still takes 50 ms or more.
//
// Records are appended to a log, and there is one log for each TTL. So every log is in order
// of expiry, and Expire only has to look at its oldest records. A hash table, the index,
// finds a record's place in the logs by its ID.
package archive

import (
	"bytes"
	"encoding/binary"
	"slices"
	"time"

	"github.com/grpcguard/grpcguard/dedupe/internal/shrinkmap"
)

// The offsets of a record's fields in a log. The ID comes first.
const (
	fingerprintAt = 32
	ownerAt       = fingerprintAt + 32
	expiresAt     = ownerAt + 16
	callerAt      = expiresAt + 8
	hashAt        = callerAt + 8
	lengthAt      = hashAt + 4 // The outcome's length, or 0 if it is in Archive.large.
	outcomeAt     = lengthAt + 2
)

const (
	// A log's segments double in size between these bounds, so an archive that is nearly empty is small.
	firstSegment, lastSegment = 1 << 10, 32 << 10
	// A longer outcome gets an allocation of its own, because it could leave much of a segment unused.
	maxInline = 2 << 10
	// largeOverhead allows for such an outcome's entry in Archive.large.
	largeOverhead = 300
)

// Record is a done record. The bytes of its Outcome are never changed or reused.
type Record struct {
	ID, Fingerprint [32]byte
	Owner           [16]byte
	Expires         time.Duration
	Caller          uint64
	Outcome         []byte // Not empty.
}

// Size returns the most heap that a record from Get or Expire takes, with its share of the index.
func (r *Record) Size() int64 {
	inLog, apart := outcomeAt+len(r.Outcome), 0
	if len(r.Outcome) > maxInline {
		inLog, apart = outcomeAt, largeOverhead+cap(r.Outcome)
	}
	// The records of a segment share the cost of its end, where the next one did not fit.
	unusedEnd := inLog / (lastSegment / inLog)
	return int64(inLog + unusedEnd + apart + indexOverhead)
}

// Archive is a set of records. It is not safe for concurrent use, and its zero value is empty.
//
// Its methods take a hash with each ID. The hash must have a secret seed, or a client could
// choose keys that collide and make every search slow.
type Archive struct {
	index    index
	logs     []log
	segments map[uint32]*segment             // By number, so that the index needs no pointers.
	created  uint32                          // The number of the newest segment. The first is 1.
	large    shrinkmap.Map[[32]byte, []byte] // The outcomes that are longer than maxInline, by ID.
}

// log holds the records that have one TTL, in the order in which they were added.
type log struct {
	ttl      time.Duration
	segments []*segment // Oldest first, and at least one.
	swept    int        // How many bytes of the first segment Expire has passed.
}

// segment is a block of whole records. It is dropped once the last of them has expired.
type segment struct {
	number uint32
	data   []byte
}

// Len returns the number of records.
func (a *Archive) Len() int { return a.index.used }

// Add stores a copy of r, and returns the copy's Size. The archive must not hold r.ID yet,
// and r must expire no earlier than the records that were added before it with the same ttl.
func (a *Archive) Add(hash uint32, r *Record, ttl time.Duration) (size int64) {
	kept, inline := Record{Outcome: r.Outcome}, r.Outcome
	if len(inline) > maxInline {
		kept.Outcome, inline = bytes.Clone(r.Outcome), nil
		a.large.Set(r.ID, kept.Outcome)
	}
	s := a.room(ttl, outcomeAt+len(inline))
	offset := len(s.data)
	s.data = s.data[:offset+outcomeAt+len(inline)]

	b := s.data[offset:]
	*(*[32]byte)(b), *(*[32]byte)(b[fingerprintAt:]), *(*[16]byte)(b[ownerAt:]) = r.ID, r.Fingerprint, r.Owner
	binary.LittleEndian.PutUint64(b[expiresAt:], uint64(r.Expires))
	binary.LittleEndian.PutUint64(b[callerAt:], r.Caller)
	binary.LittleEndian.PutUint32(b[hashAt:], hash)
	binary.LittleEndian.PutUint16(b[lengthAt:], uint16(len(inline)))
	copy(b[outcomeAt:], inline)
	a.index.add(slot{hash, s.number, uint32(offset)})
	return kept.Size()
}

// room returns a segment at the end of the log for ttl that has size bytes free.
// It starts a new log or a new segment if it must.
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
	a.created = max(a.created+1, 1) // Skips 0 on overflow, because 0 marks a free slot.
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

// Delete removes the record of id from the index. Its bytes stay in the log until it expires.
func (a *Archive) Delete(hash uint32, id *[32]byte) {
	if i, _ := a.find(hash, id); i >= 0 {
		a.index.delete(i)
		a.large.Delete(*id)
	}
}

// find returns the position of id in the index, or -1, and the log's bytes from the start of its record.
func (a *Archive) find(hash uint32, id *[32]byte) (position int, record []byte) {
	for i, at := range a.index.candidates(hash) {
		if b := a.segments[at.segment].data[at.offset:]; [32]byte(b) == *id {
			return i, b
		}
	}
	return -1, nil
}

func (a *Archive) read(b []byte, r *Record) {
	end := length(b)
	*r = Record{
		ID: [32]byte(b), Fingerprint: [32]byte(b[fingerprintAt:]), Owner: [16]byte(b[ownerAt:]),
		Expires: expires(b), Caller: binary.LittleEndian.Uint64(b[callerAt:]), Outcome: b[outcomeAt:end:end],
	}
	if end == outcomeAt {
		r.Outcome = a.large.Get(r.ID)
	}
}

// length returns how many bytes of a log the record at the start of b takes.
func length(b []byte) int { return outcomeAt + int(binary.LittleEndian.Uint16(b[lengthAt:])) }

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
			// If the index does not point here, Delete has removed this record already.
			// A newer record may have the same ID, and must stay.
			here := slot{binary.LittleEndian.Uint32(b[hashAt:]), s.number, uint32(l.swept)}
			if position, _ := a.find(here.hash, (*[32]byte)(b)); position >= 0 && a.index.slots[position] == here {
				var r Record
				a.read(b, &r)
				a.index.delete(position)
				a.large.Delete(r.ID)
				deleted(r)
			}
			if l.swept += length(b); l.swept == len(s.data) {
				delete(a.segments, s.number)
				l.segments[0] = nil
				l.segments, l.swept = l.segments[1:], 0
			}
		}
	}
	a.logs = slices.DeleteFunc(a.logs, func(l log) bool { return len(l.segments) == 0 })
	return limit == 0
}
