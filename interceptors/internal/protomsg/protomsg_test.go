package protomsg_test

import (
	"bytes"
	"os/exec"
	"reflect"
	"strings"
	"testing"
	"time"

	gogo "github.com/gogo/protobuf/proto"
	"github.com/gogo/protobuf/proto/proto3_proto"
	both "github.com/gogo/protobuf/test/combos/both"
	oneof "github.com/gogo/protobuf/test/oneof/combos/both"
	"github.com/gogo/protobuf/test/stdtypes"
	proto3 "github.com/gogo/protobuf/test/theproto3/combos/both"
	"github.com/gogo/protobuf/test/typedecl"
	known "github.com/gogo/protobuf/test/types/combos/both"
	gogotypes "github.com/gogo/protobuf/types"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/apipb"
	"google.golang.org/protobuf/types/known/sourcecontextpb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/typepb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/grpcguard/grpcguard/interceptors/internal/fingerprint"
	"github.com/grpcguard/grpcguard/interceptors/internal/protomsg"
)

func sum(t *testing.T, v any, ignored fingerprint.Mask) [32]byte {
	t.Helper()
	view, err := protomsg.View(v)
	if err != nil {
		t.Fatalf("View(%T): %v", v, err)
	}
	sum, err := fingerprint.Sum(view, ignored)
	if err != nil {
		t.Fatal(err)
	}
	return sum
}

// wantEqual prefers gogo's generated comparison, which knows its custom types.
func wantEqual(t *testing.T, what string, got, want any) {
	t.Helper()
	var equal bool
	switch want := want.(type) {
	case interface{ Equal(any) bool }:
		equal = want.Equal(got)
	case proto.Message:
		equal = proto.Equal(got.(proto.Message), want)
	default:
		equal = sum(t, got, nil) == sum(t, want, nil)
	}
	if !equal || reflect.TypeOf(got) != reflect.TypeOf(want) {
		t.Fatalf("%s of %T: got %v, want %v", what, want, got, want)
	}
}

func TestIsAndName(t *testing.T) {
	for _, test := range []struct {
		v    any
		is   bool
		name protoreflect.FullName
	}{
		{&structpb.Struct{}, true, "google.protobuf.Struct"},
		{(*structpb.Struct)(nil), true, "google.protobuf.Struct"},
		{&gogotypes.Struct{}, true, "google.protobuf.Struct"},
		{(*stdtypes.StdTypes)(nil), true, "stdtypes.StdTypes"},
		{&both.NestedDefinition_NestedMessage{}, true, "test.NestedDefinition.NestedMessage"},
		{&typedecl.Dropped{}, true, "typedecl.Dropped"},
		{&tagged{}, true, ""},
		{&borrower{}, true, ""},
		{&frame{}, false, ""},
		{[]byte("raw"), false, ""},
		{nil, false, ""},
	} {
		if is, name := protomsg.Is(test.v), protomsg.Name(test.v); is != test.is || name != test.name {
			t.Errorf("%T: got %t and %q, want %t and %q", test.v, is, name, test.is, test.name)
		}
		if view, err := protomsg.View(test.v); (err == nil) != test.is {
			t.Errorf("View(%T): %v", test.v, err)
		} else if test.name != "" && view.Descriptor().FullName() != test.name {
			t.Errorf("View(%T) is named %s", test.v, view.Descriptor().FullName())
		}
	}
}

func TestCopiesAreEqual(t *testing.T) {
	check := func(v, other any) {
		t.Helper()
		clone, err := protomsg.Clone(v)
		if err != nil || clone == v {
			t.Fatalf("Clone(%T): %v, or the same pointer", v, err)
		}
		wantEqual(t, "Clone", clone, v)

		if err := protomsg.Copy(clone, other); err != nil {
			t.Fatal(err)
		}
		wantEqual(t, "Copy", clone, other)
		if err := protomsg.Copy(clone, clone); err != nil {
			t.Fatal(err)
		}
		wantEqual(t, "Copy to itself", clone, other)

		encoded, err := protomsg.AppendDelimited([]byte("x"), v)
		if err != nil {
			t.Fatal(err)
		}
		data, size := protowire.ConsumeBytes(encoded[1:])
		if encoded[0] != 'x' || size != len(encoded)-1 {
			t.Fatalf("AppendDelimited(%T) = %x", v, encoded)
		}
		if err := protomsg.Unmarshal(data, clone); err != nil {
			t.Fatal(err)
		}
		clear(data)
		wantEqual(t, "Unmarshal", clone, v)
	}
	for seed := range int64(10) {
		others := generated(seed + 100)
		for i, v := range generated(seed) {
			check(v, others[i])
		}
	}
	check(newTagged(), &tagged{Labels: map[string]int32{"other": 1}})
	check(&borrower{data: []byte{8, 1}}, &borrower{data: []byte{16, 2}})
	check(&apipb.Api{Name: "name"}, &apipb.Api{Version: "version"})
}

func TestTypedNil(t *testing.T) {
	for _, v := range []any{(*apipb.Api)(nil), (*proto3.Message)(nil), (*stdtypes.StdTypes)(nil), (*tagged)(nil)} {
		empty := protomsg.New(v)
		if reflect.TypeOf(empty) != reflect.TypeOf(v) || empty == v {
			t.Errorf("New(%T) = %#v", v, empty)
		}
		if clone, err := protomsg.Clone(v); clone != v || err != nil {
			t.Errorf("Clone(%T) = %v, %v", v, clone, err)
		}
		if data, err := protomsg.AppendDelimited(nil, v); !bytes.Equal(data, []byte{0}) || err != nil {
			t.Errorf("AppendDelimited(%T) = %x, %v", v, data, err)
		}
		if protomsg.Unmarshal(nil, v) == nil || protomsg.Copy(v, empty) == nil {
			t.Errorf("writing to a nil %T gave no error", v)
		}
	}
}

func TestWhatCannotBeEncodedIsAnError(t *testing.T) {
	for _, v := range []any{
		nil,
		"text",
		&frame{Payload: []byte("raw")},
		&taggedTime{At: new(time.Unix(1, 0))},
		&taggedValue{Inner: tagged{ID: "id"}},
		&stdtypes.StdTypes{Timestamp: time.Date(20000, 1, 1, 0, 0, 0, 0, time.UTC)},
	} {
		_, view := protomsg.View(v)
		_, appended := protomsg.AppendDelimited(nil, v)
		_, clone := protomsg.Clone(v)
		_, with := protomsg.WithString(v, 1, "key")
		if view == nil || appended == nil || clone == nil || with == nil || protomsg.Copy(protomsg.New(v), v) == nil {
			t.Errorf("%T: not every function failed: %v, %v, %v, %v", v, view, appended, clone, with)
		}
	}
	for _, v := range []any{&apipb.Api{}, &proto3.Message{}, &stdtypes.StdTypes{}, &tagged{}, &frame{}} {
		if protomsg.Unmarshal([]byte{10, 5}, v) == nil {
			t.Errorf("%T took a truncated field", v)
		}
		if protomsg.Copy(v, &structpb.Struct{}) == nil || protomsg.Copy(v, &gogotypes.Struct{}) == nil {
			t.Errorf("%T took a copy of another type", v)
		}
	}
}

func TestViewLosesNothing(t *testing.T) {
	for seed := range int64(20) {
		for _, v := range generated(seed) {
			view, err := protomsg.View(v)
			if err != nil {
				t.Fatalf("%T: %v", v, err)
			}
			data, err := proto.Marshal(view.Interface())
			if err != nil {
				t.Fatal(err)
			}
			back := protomsg.New(v)
			if err := gogo.Unmarshal(data, back); err != nil {
				t.Fatal(err)
			}
			wantEqual(t, "View", back, v)
		}
	}
}

func TestOneFieldChangesTheFingerprint(t *testing.T) {
	at := time.Unix(1e9, 0)
	for _, pair := range [][2]any{
		{&stdtypes.StdTypes{Timestamp: at}, &stdtypes.StdTypes{Timestamp: at.Add(1)}},
		{&stdtypes.StdTypes{NullableTimestamp: &at}, &stdtypes.StdTypes{NullableTimestamp: new(at.Add(1))}},
		{&stdtypes.StdTypes{Duration: 1}, &stdtypes.StdTypes{Duration: 2}},
		{&both.NidOptCustom{Id: both.Uuid("0123456789abcdef")}, &both.NidOptCustom{Id: both.Uuid("0123456789abcdeg")}},
		{&proto3.Message{Name: "not UTF-8 \xfe"}, &proto3.Message{Name: "not UTF-8 \xff"}},
		{&proto3.Message{XXX_unrecognized: []byte{0x78, 1}}, &proto3.Message{XXX_unrecognized: []byte{0x78, 2}}},
		{&typedecl.Dropped{Age: 1}, &typedecl.Dropped{Age: 2}},
		{&tagged{Next: &tagged{ID: "a"}}, &tagged{Next: &tagged{ID: "b"}}},
		{&borrower{data: []byte{8, 1}}, &borrower{data: []byte{8, 2}}},
	} {
		if sum(t, pair[0], nil) == sum(t, pair[1], nil) {
			t.Errorf("%T: %v and %v have one fingerprint", pair[0], pair[0], pair[1])
		}
	}
}

// withMaps adds to the generated messages some whose maps are declared in another file.
func withMaps() []any {
	old, _ := structs(20)
	inner := &proto3_proto.Message{StringMap: map[string]string{"a": "", "b": "", "c": "", "d": ""}}
	messages := []any{newTagged(), &known.KnownTypes{St: old}, &proto3_proto.Message{Children: []*proto3_proto.Message{inner}}}
	for _, v := range generated(1) {
		messages = append(messages, v)
	}
	return messages
}

func TestFingerprintIgnoresMapOrder(t *testing.T) {
	for _, v := range withMaps() {
		first := sum(t, v, nil)
		for range 20 {
			if sum(t, v, nil) != first {
				t.Fatalf("%T has two fingerprints", v)
			}
		}
	}
}

func TestBothAPIsHaveOneFingerprint(t *testing.T) {
	oldMap, currentMap := structs(20)
	// The two payloads hold the map's entries in different orders.
	oldAny, err := gogotypes.MarshalAny(oldMap)
	if err != nil {
		t.Fatal(err)
	}
	currentAny, err := anypb.New(currentMap)
	if err != nil {
		t.Fatal(err)
	}
	oldType := func(file string) any {
		return &gogotypes.Type{
			Name:          "name",
			Fields:        []*gogotypes.Field{{Kind: gogotypes.Field_TYPE_BOOL, Number: -1, Packed: true}, {}},
			Options:       []*gogotypes.Option{{Value: oldAny}},
			SourceContext: &gogotypes.SourceContext{FileName: file},
		}
	}
	currentType := &typepb.Type{
		Name:          "name",
		Fields:        []*typepb.Field{{Kind: typepb.Field_TYPE_BOOL, Number: -1, Packed: true}, {}},
		Options:       []*typepb.Option{{Value: currentAny}},
		SourceContext: &sourcecontextpb.SourceContext{FileName: "file"},
	}
	for _, test := range []struct {
		old, current any
		ignored      fingerprint.Mask
	}{
		{oldMap, currentMap, nil},
		{oldAny, currentAny, nil},
		{oldType("file"), currentType, nil},
		{oldType("ignored"), currentType, fingerprint.Mask{5: {1: nil}}},
		{&gogotypes.Value{Kind: &gogotypes.Value_BoolValue{}}, structpb.NewBoolValue(false), nil},
		{&tagged{ID: "id"}, wrapperspb.String("id"), nil},
	} {
		if sum(t, test.old, test.ignored) != sum(t, test.current, test.ignored) {
			t.Errorf("%T and %T differ", test.old, test.current)
		}
	}
}

func TestViewShowsOneofs(t *testing.T) {
	view, err := protomsg.View(&oneof.AllTypesOneOf{TestOneof: &oneof.AllTypesOneOf_Field13{}})
	if err != nil {
		t.Fatal(err)
	}
	if set := view.WhichOneof(view.Descriptor().Fields().ByNumber(14).ContainingOneof()); set == nil || set.Number() != 13 {
		t.Errorf("the oneof holds %v, want field 13", set)
	}
}

func TestWithString(t *testing.T) {
	for _, test := range [][2]any{
		{&apipb.Api{Version: "v"}, &apipb.Api{Name: "key", Version: "v"}},
		{(*apipb.Api)(nil), &apipb.Api{Name: "key"}},
		{&proto3.Message{Name: "before", Key: []uint64{1}}, &proto3.Message{Name: "key", Key: []uint64{1}}},
		{(*proto3.Message)(nil), &proto3.Message{Name: "key"}},
		{&typedecl.Dropped{Age: 1}, &typedecl.Dropped{Name: "key", Age: 1}},
		{&tagged{Next: &tagged{}}, &tagged{ID: "key", Next: &tagged{}}},
	} {
		v, want := test[0], test[1]
		before := sum(t, v, nil)
		got, err := protomsg.WithString(v, 1, "key")
		if err != nil {
			t.Fatal(err)
		}
		wantEqual(t, "WithString", got, want)
		if view, _ := protomsg.View(got); view.Get(view.Descriptor().Fields().ByNumber(1)).String() != "key" {
			t.Errorf("the view of %T does not show the key", got)
		}
		if sum(t, v, nil) != before {
			t.Errorf("the original %T changed", v)
		}
	}
	// Field 2 is a message, field 3 a list of strings, and there is no field 99.
	for _, v := range []any{&typepb.Type{}, &gogotypes.Type{}} {
		for _, number := range []protoreflect.FieldNumber{2, 3, 99} {
			if _, err := protomsg.WithString(v, number, "key"); err == nil {
				t.Errorf("%T took a string in field %d", v, number)
			}
		}
	}
}

func TestCurrentMessagesCostNoExtraAllocation(t *testing.T) {
	m, dst, buffer := wrapperspb.Int64(1), new(wrapperspb.Int64Value), make([]byte, 0, 16)
	data := []byte{8, 1}
	ours := testing.AllocsPerRun(100, func() {
		_, _, _ = protomsg.Is(m), protomsg.Name(m), protomsg.StableBytes()
		_, _ = protomsg.View(m)
		_, _ = protomsg.AppendDelimited(buffer, m)
		_, _ = protomsg.Unmarshal(data, dst), protomsg.Copy(dst, m)
		_, _ = protomsg.Clone(protomsg.New(m))
	})
	if ours > 2 {
		t.Errorf("%v allocations, want only the results of New and Clone", ours)
	}
}

func TestGogoIsNotLinked(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").CombinedOutput()
	if err != nil || strings.Contains(string(out), "github.com/gogo/") {
		t.Errorf("only tests may import gogo: %v: %s", err, out)
	}
}
