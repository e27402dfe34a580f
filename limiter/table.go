package limiter

import (
	"math/bits"
	"sync/atomic"
)

// id stands for a key. hi is never zero.
type id struct{ hi, lo uint64 }

// A slot holds no pointer, so the collector skips tables, and a take finds the
// key and its bucket with one cache miss.
type slot struct {
	hi atomic.Uint64 // zero while the slot is free; storing it publishes the rest
	lo uint64
	state
}

// A table is open-addressed and never full. Its slots are never reused, so it
// can be searched without a lock: keys leave only when it is rebuilt.
type table []slot

// home is where the search for a key starts, and most often ends.
func (t table) home(key id) uint64 {
	i, _ := bits.Mul64(key.hi, uint64(len(t)))
	return i
}

// probe returns the key's slot, or else the free slot where it belongs.
func (t table) probe(key id) (s *slot, found bool) {
	for i := t.home(key); ; {
		s = &t[i]
		switch hi := s.hi.Load(); {
		case hi == key.hi && s.lo == key.lo:
			return s, true
		case hi == 0:
			return s, false
		}
		if i++; i == uint64(len(t)) {
			i = 0
		}
	}
}

func (t table) add(key id, full uint64) *state {
	s, _ := t.probe(key)
	s.lo = key.lo
	s.full.Store(full)
	s.hi.Store(key.hi)
	return &s.state
}

// A survivor is a frozen slot, with the last value of its state.full.
type survivor struct {
	*slot
	full uint64
}

func (s survivor) id() id { return id{s.hi.Load(), s.lo} }

// freeze marks every bucket as moved, which sends its takers to the shard's lock and from
// there to the next table. It returns those that are full no earlier than keepFrom.
func (t table) freeze(keepFrom uint64, expected int) []survivor {
	kept := make([]survivor, 0, expected)
	for i := range t {
		if s := &t[i]; s.hi.Load() != 0 {
			if full := s.full.Swap(moved); full >= keepFrom {
				kept = append(kept, survivor{s, full})
			}
		}
	}
	return kept
}
