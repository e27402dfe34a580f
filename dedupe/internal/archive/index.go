package archive

import "iter"

const (
	minSlots = 16
	// indexOverhead is the most that the index takes for each record: three slots of 12 bytes.
	indexOverhead = 3 * 12
)

// slot says where a record lies. It is free if its segment is 0.
type slot struct{ hash, segment, offset uint32 }

// index is a hash table with linear probing. It holds hashes in place of the 32-byte IDs, which
// are in the logs anyway. At a million records it takes 25 MB, where a Go map by ID takes 100 MB,
// and unlike a Go map it shrinks as records expire.
type index struct {
	slots []slot // Their number is a power of two. Above minSlots, 1/3 to 3/4 of them are in use.
	used  int
}

// candidates yields the slots that have hash, with their positions.
func (x *index) candidates(hash uint32) iter.Seq2[int, slot] {
	return func(yield func(int, slot) bool) {
		mask := len(x.slots) - 1
		for i := int(hash) & mask; x.used > 0 && x.slots[i].segment != 0; i = (i + 1) & mask {
			if x.slots[i].hash == hash && !yield(i, x.slots[i]) {
				return
			}
		}
	}
}

func (x *index) add(s slot) {
	if x.used++; x.used > len(x.slots)/4*3 {
		x.resize(max(2*len(x.slots), minSlots))
	}
	x.place(s)
}

func (x *index) place(s slot) {
	mask := len(x.slots) - 1
	i := int(s.hash) & mask
	for x.slots[i].segment != 0 {
		i = (i + 1) & mask
	}
	x.slots[i] = s
}

// delete frees the slot at gap. A search stops at the first free slot, so each later entry whose
// search passes the gap moves back into it. This is backward-shift deletion.
func (x *index) delete(gap int) {
	mask := len(x.slots) - 1
	for i := (gap + 1) & mask; x.slots[i].segment != 0; i = (i + 1) & mask {
		if fromHome, fromGap := (i-int(x.slots[i].hash))&mask, (i-gap)&mask; fromHome >= fromGap {
			x.slots[gap], gap = x.slots[i], i
		}
	}
	x.slots[gap] = slot{}
	if x.used--; x.used < len(x.slots)/3 && len(x.slots) > minSlots {
		x.resize(len(x.slots) / 2)
	}
}

func (x *index) resize(size int) {
	old := x.slots
	x.slots = make([]slot, size)
	for _, s := range old {
		if s.segment != 0 {
			x.place(s)
		}
	}
}
