package fingerprint_test

import (
	"bytes"
	"fmt"
	"runtime"
	"slices"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/grpcguard/grpcguard/interceptors/internal/fingerprint"
	"github.com/grpcguard/grpcguard/internal/testkit/grpctest/testpb"
)

// The bound is a ratio, so a request far below gRPC's limit shows it as well, and sooner.
const requestSize = 256 << 10

// fill joins pieces until they reach requestSize.
func fill(piece func(i int) []byte) (b []byte) {
	for i := 0; len(b) < requestSize; i++ {
		b = append(b, piece(i)...)
	}
	return b
}

func repeat(piece string) []byte { return bytes.Repeat([]byte(piece), requestSize/len(piece)) }

func inAny(url string, payload []byte) []byte {
	return delimited(7, slices.Concat(delimited(1, url), delimited(2, payload)))
}

func allocated(f func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

type shape struct {
	encoded    []byte
	reflective bool // Reflection allocates for each list, map and map entry that gRPC has decoded.
}

func shapes() map[string]shape {
	key := func(i int) []byte { return []byte{byte(i & 127), byte(i >> 7 & 127), byte(i >> 14 & 127)} }
	all := map[string]shape{
		"unknown fields":             {encoded: repeat("\x48\x00")},
		"interleaved unknown fields": {encoded: repeat("\x50\x00\x48\x00")},
		"descending unknown fields":  {encoded: fill(func(i int) []byte { return append(protowire.AppendTag(nil, protowire.Number(1<<20-i), 0), 0) })},
		"unknown groups":             {encoded: repeat("\x53\x54\x4b\x4c")},
		"one unknown group":          {encoded: slices.Concat([]byte("\x4b"), repeat("\x50\x00\x48\x00"), []byte("\x4c"))},
		"unknown fields in children": {encoded: repeat("\x42\x22" + string(repeat("\x48\x00")[:0x22]))},
		"empty messages":             {encoded: repeat("\x42\x00")},
		"one long value":             {encoded: delimited(4, repeat("a"))},
		"small Anys":                 {encoded: repeat(string(delimited(8, inAny(messageURL, []byte("\x18\x01")))))},
		"small Anys of no type":      {encoded: repeat(string(delimited(8, inAny("x", []byte("a")))))},
		"items": {encoded: fill(func(i int) []byte {
			return delimited(8, slices.Concat(delimited(1, fmt.Sprint("item number ", i)), []byte("\x18\x07"), delimited(4, make([]byte, 40))))
		})},
		"a huge map":  {fill(func(i int) []byte { return delimited(5, delimited(1, key(i))) }), true},
		"small maps":  {repeat("\x42\x02\x2a\x00"), true},
		"small lists": {repeat("\x42\x02\x42\x00"), true},
	}
	withAny := map[string]shape{}
	for name, s := range all {
		withAny[name], withAny[name+" in an Any"] = s, shape{encoded: inAny(messageURL, s.encoded)}
	}
	deepest := repeat("\x42\x00")
	for range fingerprint.MaxAnyDepth {
		deepest = inAny(messageURL, deepest)
	}
	for name, encoded := range map[string][]byte{
		"nested Anys":                deepest,
		"one map key, repeated":      inAny(messageURL, repeat("\x2a\x00")),
		"one child, merged":          inAny(messageURL, repeat("\x32\x02\x42\x00")),
		"packed numbers":             inAny("google.protobuf.SourceCodeInfo.Location", delimited(1, repeat("\x01"))),
		"numbers that get tags":      inAny("google.protobuf.FileDescriptorProto", delimited(10, repeat("\x01"))),
		"members of a oneof in turn": inAny("google.protobuf.Value", repeat("\x2a\x00\x32\x00")),
		"a list of JSON values":      inAny("google.protobuf.ListValue", repeat("\x0a\x02\x20\x01")),
		"a damaged Any":              inAny(messageURL, append(repeat("\x42\x00"), 0xff)),
	} {
		withAny[name] = shape{encoded: encoded}
	}
	return withAny
}

func TestAllocationFollowsTheWireSize(t *testing.T) {
	for name, s := range shapes() {
		m := new(testpb.Message)
		decoding := allocated(func() { check(t, proto.Unmarshal(s.encoded, m)) })
		limit := 8 * len(s.encoded)
		if s.reflective {
			limit += decoding
		}
		if got := allocated(func() { sum(t, m) }); got > limit {
			t.Errorf("%s: a request of %d bytes took %d, and the limit is %d", name, len(s.encoded), got, limit)
		}
	}
}

func TestThePoolKeepsNoHugeBuffer(t *testing.T) {
	m := &testpb.Message{Data: make([]byte, 4<<20)}
	live := func() int {
		var stats runtime.MemStats
		runtime.GC() // What is in a pool survives one collection.
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	for range 8 { // Under the race detector, a pool drops some of what it is given.
		live()
		before := live()
		sum(t, m)
		if kept := live() - before; kept > 1<<20 {
			t.Fatalf("%d bytes stayed alive", kept)
		}
	}
}
