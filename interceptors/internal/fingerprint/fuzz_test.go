package fingerprint_test

import (
	"crypto/sha256"
	"errors"
	"maps"
	"slices"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/grpcguard/grpcguard/interceptors/internal/fingerprint"
	"github.com/grpcguard/grpcguard/internal/testkit/grpctest/testpb"
)

func addEncodings(f *testing.F) {
	for _, seed := range []string{
		"", "\x50\x02\x48\x01\x50\x01\x0a\x01a", "\x5b\x08\x01\x5b\x5c\x5c\x0d1234\x1112345678", "\x50\x01\x0a\x7fshort", "\x5c", "\xd0\x00\x81\x00",
		"\x2a\x03\x0a\x01b\x2a\x03\x0a\x01a\x32\x02\x50\x01", "\x3a\x1f\x0a\x16" + messageURL + "\x12\x05\x50\x01\x0a\x01a",
	} {
		f.Add([]byte(seed))
	}
}

// Every byte counts once: the fields by number, each one's values in their order, and a malformed tail last.
func FuzzUnknownFields(f *testing.F) {
	addEncodings(f)
	f.Add([]byte("\x80\x80\x80\x80\x10\x01\xff")) // A number past the largest valid one.
	f.Fuzz(func(t *testing.T, raw []byte) {
		fields, tail := map[protowire.Number][]byte{}, raw
		for {
			number, _, size := protowire.ConsumeField(tail)
			if size < 0 {
				break
			}
			fields[number], tail = append(fields[number], tail[:size]...), tail[size:]
		}
		fields[protowire.MaxValidNumber] = append(fields[protowire.MaxValidNumber], tail...)
		var form []byte
		for _, number := range slices.Sorted(maps.Keys(fields)) {
			form = append(form, fields[number]...)
		}
		m := new(emptypb.Empty)
		if m.ProtoReflect().SetUnknown(raw); sum(t, m) != sha256.Sum256(form) {
			t.Errorf("the sum is not that of %x", form)
		}
	})
}

// A proxy that decodes and encodes a request does not change its sum.
func FuzzRelayedRequest(f *testing.F) {
	addEncodings(f)
	f.Fuzz(func(t *testing.T, encoded []byte) {
		m := new(testpb.Message)
		if proto.Unmarshal(encoded, m) != nil {
			return // gRPC refuses it before any interceptor runs.
		}
		relayed, err := proto.Marshal(m)
		check(t, err)
		want, wantErr := fingerprint.Sum(m.ProtoReflect(), nil)
		if got, err := fingerprint.Sum(decode(t, string(relayed)).ProtoReflect(), nil); got != want || !errors.Is(err, wantErr) {
			t.Errorf("got %x, %v; want %x, %v", got, err, want, wantErr)
		}
	})
}
