package fingerprint_test

import (
	"fmt"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"
)

// scalars holds the two ends of each scalar kind's range. Kind number n, from 1,
// has the singular field n, the packed list 20+n and the plain list 40+n.
var scalars = []struct{ kind, low, high string }{
	{"bool", "false", "true"},
	{"enum", "MINUS", "ONE"},
	{"int32", "-2147483648", "2147483647"},
	{"int64", "-9223372036854775808", "9223372036854775807"},
	{"sint32", "-2147483648", "2147483647"},
	{"sint64", "-9223372036854775808", "9223372036854775807"},
	{"sfixed32", "-2147483648", "2147483647"},
	{"sfixed64", "-9223372036854775808", "9223372036854775807"},
	{"uint32", "0", "4294967295"},
	{"uint64", "0", "18446744073709551615"},
	{"fixed32", "0", "4294967295"},
	{"fixed64", "0", "18446744073709551615"},
	{"float", "-0.0", "inf"},
	{"double", "-1.5", "1e308"},
	{"string", `""`, `"é"`},
	{"bytes", `""`, `"\377\000"`},
}

// schemaText is a proto2 file with every shape of field. Its verb takes the scalars and the maps.
const schemaText = `name: "all.proto"
enum_type {name: "Sign" value {name: "ONE" number: 1} value {name: "MINUS" number: -1}}
extension {name: "ext" number: 100 type: TYPE_INT32 extendee: ".All"}
message_type {
	name: "All" extension_range {start: 100 end: 101} oneof_decl {name: "choice"}
	field {name: "left" number: 18 type: TYPE_INT32 oneof_index: 0}
	field {name: "right" number: 19 type: TYPE_INT32 oneof_index: 0}
	field {name: "part" number: 20 type: TYPE_GROUP type_name: ".All.Part"}
	field {name: "last" number: 101 type: TYPE_INT32}
	nested_type {name: "Part" field {name: "n" number: 1 type: TYPE_INT32}}
	%s
}`

func schema(t *testing.T) *dynamicpb.Types {
	var fields strings.Builder
	for i, s := range scalars {
		n, typ := i+1, "type: TYPE_"+strings.ToUpper(s.kind)
		if s.kind == "enum" {
			typ += ` type_name: ".Sign"`
		}
		fmt.Fprintf(&fields, `field {name: "one_%s" number: %d %s}`, s.kind, n, typ)
		fmt.Fprintf(&fields, `field {name: "packed_%s" number: %d %s label: LABEL_REPEATED options {packed: %t}}`,
			s.kind, 20+n, typ, s.kind != "string" && s.kind != "bytes")
		fmt.Fprintf(&fields, `field {name: "list_%s" number: %d %s label: LABEL_REPEATED}`, s.kind, 40+n, typ)
		if keysMaps(s.kind) {
			fmt.Fprintf(&fields, `field {name: "m%s" number: %d type: TYPE_MESSAGE type_name: ".All.M%[1]sEntry" label: LABEL_REPEATED}
				nested_type {name: "M%[1]sEntry" options {map_entry: true}
					field {name: "key" number: 1 %[3]s} field {name: "value" number: 2 type: TYPE_INT32}}`, s.kind, 60+n, typ)
		}
	}
	file := new(descriptorpb.FileDescriptorProto)
	check(t, prototext.Unmarshal(fmt.Appendf(nil, schemaText, &fields), file))
	desc, err := protodesc.NewFile(file, nil)
	check(t, err)
	files := new(protoregistry.Files)
	check(t, files.RegisterFile(desc))
	return dynamicpb.NewTypes(files)
}

func keysMaps(kind string) bool {
	return kind != "enum" && kind != "float" && kind != "double" && kind != "bytes"
}

// all parses text as a message of the schema.
func all(t *testing.T, text string) proto.Message {
	t.Helper()
	types := schema(t)
	messageType, err := types.FindMessageByName("All")
	check(t, err)
	m := messageType.New().Interface()
	check(t, prototext.UnmarshalOptions{Resolver: types}.Unmarshal([]byte(text), m))
	return m
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
