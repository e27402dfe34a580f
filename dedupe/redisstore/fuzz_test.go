package redisstore

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/dedupe/internal/batchstore"
)

// A value is refused, or is another version's, or is accounted for byte by byte.
// None reads as absent, which would let its work run again.
func FuzzParseRecord(f *testing.F) {
	head := "\x01" + strings.Repeat("o", 16) + strings.Repeat("f", 32)
	for _, seed := range []string{"", "\x02", "text", head, head + "d", head + "drpaid", head + "r\x00\x00\x01k000000086400000", head + "r000000086400000", head + "xyz"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		r, err := parseRecord(value)
		if err != nil {
			return
		}
		view := r.view()
		if view.State == dedupe.StateAbsent || view.Format != int(value[0]) {
			t.Fatalf("got %+v", view)
		}
		if view.Format != dedupe.Format {
			if view.Outcome != nil || r.key != nil {
				t.Errorf("read into another format: %+v", r)
			}
			return
		}
		rest := slices.Concat([]byte{done}, view.Outcome)
		if view.State != dedupe.StateDone {
			rest = slices.Concat([]byte{unfinished}, r.key, []byte(value[len(value)-ttlDigits:]))
		}
		if rebuilt := slices.Concat([]byte{dedupe.Format}, view.Owner[:], view.Fingerprint[:], rest); string(rebuilt) != value {
			t.Errorf("got %+v, which is stored as %q", r, rebuilt)
		}
	})
}

func FuzzClaimRoundTrip(f *testing.F) {
	f.Add("acme", "order-1", []byte("owner"), int64(24*time.Hour))
	f.Add("", "000000000000000", []byte("dddddddddddddddd"), int64(1<<63-1))
	f.Fuzz(func(t *testing.T, caller, name string, owner []byte, ttl int64) {
		claim := &batchstore.Request{Kind: batchstore.Claim}
		claim.Key, claim.TTL = dedupe.Key{Caller: caller, Name: name}, time.Duration(ttl)
		claim.Fingerprint = dedupe.Fingerprint(claim.Key.ID())
		copy(claim.Owner[:], owner)
		r, err := parseRecord(string(appendRest(appendOwner(nil, claim), claim)))
		if view := r.view(); err != nil || view.Owner != claim.Owner || view.Fingerprint != claim.Fingerprint || view.Outcome != nil || !slices.Equal(r.key, claim.Key.Bytes()) {
			t.Errorf("got %+v, %v", r, err)
		}
	})
}
