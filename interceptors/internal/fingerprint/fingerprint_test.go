package fingerprint_test

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/grpcguard/grpcguard/interceptors/internal/fingerprint"
	"github.com/grpcguard/grpcguard/internal/testkit/grpctest/testpb"
)

const messageURL = "x/guardtest.v1.Message"

func sum(t *testing.T, m proto.Message, ignored ...string) [sha256.Size]byte {
	t.Helper()
	mask, err := fingerprint.NewMask(m.ProtoReflect().Descriptor(), ignored)
	check(t, err)
	got, err := fingerprint.Sum(m.ProtoReflect(), mask)
	check(t, err)
	return got
}

func parse(t *testing.T, text string) *testpb.Message {
	t.Helper()
	m := new(testpb.Message)
	check(t, prototext.Unmarshal([]byte(text), m))
	return m
}

func decode(t *testing.T, encoded string) *testpb.Message {
	t.Helper()
	m := new(testpb.Message)
	check(t, proto.Unmarshal([]byte(encoded), m))
	return m
}

func packed(url, payload string) *testpb.Message {
	return &testpb.Message{Any: &anypb.Any{TypeUrl: url, Value: []byte(payload)}}
}

// Stored records hold these sums. If this test fails, dedupe.Format must change.
func TestFormatIsFixed(t *testing.T) {
	for _, test := range []struct {
		m    proto.Message
		form string
	}{
		{parse(t, ``), ""},
		{parse(t, `number: -1 child {} children {text: "b"} children {}`), "\x18\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01\x32\x00\x42\x03\x0a\x01b\x42\x00"},
		{parse(t, `labels {key: "b" value: "1"} labels {key: ""}`), "\x2a\x04\x0a\x00\x12\x00\x2a\x06\x0a\x01b\x12\x011"},
		{decode(t, "\x50\x02\x48\x01\x50\x01\x0a\x01a"), "\x0a\x01a\x48\x01\x50\x02\x50\x01"},
		{packed(messageURL, "\x18\x01\x0a\x01a"), "\x3a\x1f\x0a\x16" + messageURL + "\x12\x05\x0a\x01a\x18\x01"},
		{packed("x/y", "\x18\x01\x0a\x01a"), "\x3a\x0c\x0a\x03x/y\x12\x05\x18\x01\x0a\x01a"},
		{all(t, `last: 4 [ext]: 3 Part {n: 2} left: 0 one_bool: true`), "\x08\x01\x90\x01\x00\xa3\x01\x08\x02\xa4\x01\xa0\x06\x03\xa8\x06\x04"},
		{all(t, `packed_sint32: [-1, 1] list_bool: [true, false]`), "\xca\x01\x02\x01\x02\xc8\x02\x01\xc8\x02\x00"},
		{all(t, `mint32 {key: 1} msint32 {key: 1} msint32 {key: -2}`), "\xfa\x03\x04\x08\x01\x10\x00\x8a\x04\x04\x08\x03\x10\x00\x8a\x04\x04\x08\x02\x10\x00"},
	} {
		if sum(t, test.m) != sha256.Sum256([]byte(test.form)) {
			t.Errorf("the sum of {%v} is not that of %q", test.m, test.form)
		}
	}
	const golden = "bb17ea5cb1ad2dc1abcc7d1bc283cce9ebf6b777f36442dce8805843dbd35604"
	if got := fmt.Sprintf("%x", sum(t, parse(t, `text: "usd" number: 1250`))); got != golden {
		t.Errorf("got %s, want %s", got, golden)
	}
}

// With only plain fields, protobuf-go's deterministic encoding is an independent account of the form.
func TestEveryScalarKindHashesAsItsWireEncoding(t *testing.T) {
	for _, s := range scalars {
		shapes := []string{"one_%[1]s: %[2]s", "one_%[1]s: %[3]s", "packed_%s: [%s, %s]", "list_%[1]s: [%[3]s, %[2]s]"}
		if keysMaps(s.kind) {
			shapes = append(shapes, "m%[1]s {key: %[3]s value: 1} m%[1]s {key: %[2]s value: 2}")
		}
		for _, shape := range shapes {
			m := all(t, fmt.Sprintf(shape, s.kind, s.low, s.high))
			encoded, err := proto.MarshalOptions{Deterministic: true}.Marshal(m)
			check(t, err)
			if len(encoded) == 0 || sum(t, m) != sha256.Sum256(encoded) {
				t.Errorf("the sum of {%v} is not that of %x", m, encoded)
			}
		}
	}
}

func TestWhichMessagesAreTheSame(t *testing.T) {
	const (
		text, number   = "\x0a\x01a", "\x18\x01"
		labelA, labelB = "\x2a\x03\x0a\x01a", "\x2a\x03\x0a\x01b"
	)
	nested := func(payload string) *testpb.Message {
		inner, err := proto.Marshal(packed(messageURL, payload))
		check(t, err)
		return packed(messageURL, string(inner))
	}
	for name, test := range map[string]struct {
		a, b    proto.Message
		ignored []string
		same    bool
	}{
		"wire order":              {a: decode(t, text+number), b: decode(t, number+text), same: true},
		"map order":               {a: decode(t, labelA+labelB), b: decode(t, labelB+labelA), same: true},
		"a repacked Any":          {a: packed(messageURL, text+labelA+labelB), b: packed(messageURL, labelB+labelA+text), same: true},
		"a repacked nested Any":   {a: nested(text + number), b: nested(number + text), same: true},
		"an Any of default value": {a: packed(messageURL, "\x18\x00"), b: packed(messageURL, ""), same: true},
		"another nested Any":      {a: nested(text), b: nested(number)},
		"another type of Any":     {a: packed(messageURL, text), b: packed("x/google.protobuf.StringValue", text)},
		"an Any that is damaged":  {a: packed(messageURL, "\xff"), b: packed(messageURL, "\xfe")},
		"an unknown field":        {a: decode(t, text), b: decode(t, text+"\x50\x01")},
		"unknown values' order":   {a: decode(t, "\x50\x01\x50\x02"), b: decode(t, "\x50\x02\x50\x01")},
		"list order":              {a: parse(t, `children {number: 1} children {}`), b: parse(t, `children {} children {number: 1}`)},
		"where text is split":     {a: parse(t, `text: "ab"`), b: parse(t, `text: "a" request_id: "b"`)},
		"an empty child":          {a: parse(t, ``), b: parse(t, `child {}`)},
		"the member of a oneof":   {a: all(t, `left: 0`), b: all(t, `right: 0`)},
		"an extension":            {a: all(t, `[ext]: 1`), b: all(t, `[ext]: 2`)},

		"an ignored field":            {parse(t, `text: "a" labels {key: "a"}`), parse(t, ``), []string{"text", " labels "}, true},
		"an ignored nested field":     {parse(t, `child {text: "a"}`), parse(t, `child {}`), []string{"child.text"}, true},
		"an ignored field in a list":  {parse(t, `children {text: "a"}`), parse(t, `children {text: "b"}`), []string{"children.text"}, true},
		"an ignored field in a group": {all(t, `Part {n: 1}`), all(t, `Part {n: 2}`), []string{"part.n"}, true},
		"a whole, then its part":      {parse(t, `child {number: 1}`), parse(t, ``), []string{"child", "child.text"}, true},
		"a part, then its whole":      {parse(t, `child {number: 1}`), parse(t, ``), []string{"child.text", "child"}, true},
		"its sibling":                 {parse(t, `child {number: 1}`), parse(t, `child {}`), []string{"child.text"}, false},
		"its namesake":                {parse(t, `child {text: "a"}`), parse(t, `child {}`), []string{"text"}, false},
		"whether its parent is set":   {parse(t, `child {text: "a"}`), parse(t, ``), []string{"child.text"}, false},
	} {
		if same := sum(t, test.a, test.ignored...) == sum(t, test.b, test.ignored...); same != test.same {
			t.Errorf("%s: the same is %t, want %t", name, same, test.same)
		}
	}
}

func TestLearningAPlainFieldKeepsTheSum(t *testing.T) {
	// Out of order, with enough values of one field that a sort could swap them.
	var encoded strings.Builder
	for i := range 100 {
		fmt.Fprintf(&encoded, "\x42\x02\x18%c\x2a\x05\x0a\x01%c\x12\x00", 100-i, i)
	}
	encoded.WriteString("\x18\x01\x22\x80\x08" + strings.Repeat("d", 1024) + "\x0a\x01a")
	before := new(emptypb.Empty)
	check(t, proto.Unmarshal([]byte(encoded.String()), before))
	if sum(t, before) != sum(t, decode(t, encoded.String())) {
		t.Error("the sum changed when the fields became known")
	}
}

func TestMalformedUnknownBytesCountAsTheyAre(t *testing.T) {
	m, raw := new(emptypb.Empty), bytes.Repeat([]byte{0xff}, 3)
	if m.ProtoReflect().SetUnknown(raw); sum(t, m) != sha256.Sum256(raw) {
		t.Error("the sum is not that of the bytes")
	}
}

func TestDepthIsLimited(t *testing.T) {
	for name, test := range map[string]struct {
		wraps int
		wrap  func(*testpb.Message) *testpb.Message
	}{
		"messages": {fingerprint.MaxDepth - 1, func(m *testpb.Message) *testpb.Message { return &testpb.Message{Child: m} }},
		"Any": {fingerprint.MaxAnyDepth, func(m *testpb.Message) *testpb.Message {
			inner, err := anypb.New(m)
			check(t, err)
			return &testpb.Message{Any: inner}
		}},
	} {
		deepest := &testpb.Message{Number: 1}
		for range test.wraps {
			deepest = test.wrap(deepest)
		}
		before := sum(t, deepest)
		if _, err := fingerprint.Sum(test.wrap(deepest).ProtoReflect(), nil); !errors.Is(err, fingerprint.ErrTooDeep) {
			t.Errorf("%s: one level too deep gave %v", name, err)
		}
		if sum(t, deepest) != before {
			t.Errorf("%s: a refusal changed the next sum", name)
		}
	}
}

func TestNewMaskNamesABadPath(t *testing.T) {
	for path, says := range map[string]string{
		"": `no field ""`, "child.": `no field ""`, "child.txt": `no field "txt"`, "text.a": "not a message", "labels.key": "not a message",
	} {
		_, err := fingerprint.NewMask(new(testpb.Message).ProtoReflect().Descriptor(), []string{path})
		if err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%q: got %v, want an error that says %q", path, err, says)
		}
	}
}
