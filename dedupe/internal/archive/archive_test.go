package archive

import (
	"bytes"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/grpcguard/grpcguard/internal/testkit/proptest"
)

// The archive must behave as a plain map does, even when nearly every hash collides.
func TestAgainstAMap(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		var (
			archive Archive
			model   = map[[32]byte]Record{}
			now     time.Duration
		)
		spread := rapid.SampledFrom([]uint32{1, 7, 1 << 31}).Draw(t, "spread")
		hash := func(id [32]byte) uint32 { return ^(uint32(id[0]) * 2654435761 % spread) }
		remove := func(id [32]byte) {
			archive.Delete(hash(id), &id)
			delete(model, id)
		}
		t.Repeat(map[string]func(*rapid.T){
			"add": func(t *rapid.T) {
				for _, b := range rapid.SliceOfN(rapid.Byte(), 1, 40).Draw(t, "ids") {
					ttl, size := time.Duration(1+b%3*10), []int{1, 200, maxInline, maxInline + 1}[(int(b)+int(now))%4]
					r := Record{ID: [32]byte{b}, Owner: [16]byte{byte(now)}, Expires: now + ttl, Caller: uint64(b), Outcome: bytes.Repeat([]byte{b}, size)}
					remove(r.ID)
					archive.Add(hash(r.ID), &r, ttl)
					model[r.ID] = r
				}
			},
			"delete": func(t *rapid.T) { remove([32]byte{rapid.Byte().Draw(t, "id")}) },
			"expire": func(t *rapid.T) {
				now += time.Duration(rapid.IntRange(0, 8).Draw(t, "elapsed"))
				for archive.Expire(now, 5, func(r Record) {
					if want, ok := model[r.ID]; !ok || want.Expires > now || len(r.Outcome) != len(want.Outcome) {
						t.Fatalf("record %d was deleted at %d", r.ID[0], now)
					}
					delete(model, r.ID)
				}) {
					continue
				}
				for _, r := range model {
					if r.Expires <= now {
						t.Fatalf("record %d was kept at %d", r.ID[0], now)
					}
				}
			},
			"": func(t *rapid.T) {
				for b := range 256 {
					var got Record
					id := [32]byte{byte(b)}
					want, there := model[id]
					if archive.Get(hash(id), &id, &got) != there || got.Owner != want.Owner || got.Expires != want.Expires ||
						got.Caller != want.Caller || !bytes.Equal(got.Outcome, want.Outcome) {
						t.Fatalf("record %d is %.80v, want %.80v", b, got, want)
					}
				}
			},
		})

		archive.Expire(time.Hour, 1<<30, func(Record) {})
		if archive.Len()+len(archive.logs)+len(archive.segments)+archive.large.Len() > 0 || len(archive.index.slots) > minSlots {
			t.Fatalf("an empty archive holds %+v", archive)
		}
	})
}
