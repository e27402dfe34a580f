package protomsg_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"math/rand"
	"time"

	gogo "github.com/gogo/protobuf/proto"
	casttype "github.com/gogo/protobuf/test/casttype/combos/both"
	castvalue "github.com/gogo/protobuf/test/castvalue/combos/both"
	both "github.com/gogo/protobuf/test/combos/both"
	"github.com/gogo/protobuf/test/group"
	oneof "github.com/gogo/protobuf/test/oneof/combos/both"
	"github.com/gogo/protobuf/test/stdtypes"
	proto3 "github.com/gogo/protobuf/test/theproto3/combos/both"
	gogotypes "github.com/gogo/protobuf/types"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/known/structpb"
)

// generated returns gogo messages of many shapes, whose content depends only on seed.
func generated(seed int64) []gogo.Message {
	r := rand.New(rand.NewSource(seed))
	return []gogo.Message{
		// These have Marshal and Unmarshal methods.
		proto3.NewPopulatedMessage(r, false),
		proto3.NewPopulatedAllMaps(r, false),
		casttype.NewPopulatedCastaway(r, false),
		castvalue.NewPopulatedCastaway(r, false),
		oneof.NewPopulatedAllTypesOneOf(r, false),
		oneof.NewPopulatedCustomOneof(r, false),
		both.NewPopulatedNidOptStruct(r, false),
		both.NewPopulatedNidRepCustom(r, false),
		both.NewPopulatedNidOptCustom(r, false),
		both.NewPopulatedNidEmbeddedStruct(r, false),
		both.NewPopulatedTree(r, false),
		both.NewPopulatedNinRepPackedNative(r, false),
		both.NewPopulatedMyExtendable(r, false),
		both.NewPopulatedOtherExtenable(r, false),
		// These have only the XXX_ methods.
		stdtypes.NewPopulatedStdTypes(r, false),
		stdtypes.NewPopulatedRepStdTypes(r, false),
		stdtypes.NewPopulatedMapStdTypes(r, false),
		stdtypes.NewPopulatedOneofStdTypes(r, false),
		&importer{Maps: *proto3.NewPopulatedAllMaps(r, false)},
		group.NewPopulatedGroups1(r, false),
	}
}

// structs returns a map of this many entries as a message of each API.
func structs(entries int) (*gogotypes.Struct, *structpb.Struct) {
	old := &gogotypes.Struct{Fields: map[string]*gogotypes.Value{}}
	current := &structpb.Struct{Fields: map[string]*structpb.Value{}}
	for i := range entries {
		key := fmt.Sprint("key", i)
		old.Fields[key] = &gogotypes.Value{Kind: &gogotypes.Value_NumberValue{NumberValue: float64(i)}}
		current.Fields[key] = structpb.NewNumberValue(float64(i))
	}
	return old, current
}

// stub gives a hand-written struct two of the old API's three methods.
type stub struct{}

func (stub) String() string { return "" }
func (stub) ProtoMessage()  {}

// tagged is a hand-written message, which has nothing but struct tags.
type tagged struct {
	stub
	ID     string            `protobuf:"bytes,1,opt,name=id,proto3"`
	Labels map[string]int32  `protobuf:"bytes,2,rep,name=labels,proto3" protobuf_key:"bytes,1,opt,name=key,proto3" protobuf_val:"varint,2,opt,name=value,proto3"`
	Next   *tagged           `protobuf:"bytes,3,opt,name=next,proto3"`
	Old    *gogotypes.Struct `protobuf:"bytes,4,opt,name=old,proto3"`
	New    *structpb.Struct  `protobuf:"bytes,5,opt,name=new,proto3"`
}

func (m *tagged) Reset() { *m = tagged{} }

func newTagged() *tagged {
	m := &tagged{ID: "id", Labels: map[string]int32{}, Next: &tagged{ID: "next"}}
	for i := range int32(20) {
		m.Labels[fmt.Sprint(i)] = -i
	}
	m.Old, m.New = structs(20)
	return m
}

// taggedTime and taggedValue are beyond package proto, and cannot encode themselves.
type (
	taggedTime struct {
		At *time.Time `protobuf:"bytes,1,opt,name=at,proto3,stdtime"`
	}
	taggedValue struct {
		stub
		Inner tagged `protobuf:"bytes,1,opt,name=inner,proto3"`
	}
)

func (m *taggedTime) Reset()       { *m = taggedTime{} }
func (*taggedTime) String() string { return "" }
func (*taggedTime) ProtoMessage()  {}
func (m *taggedValue) Reset()      { *m = taggedValue{} }

// frame poses as a message, as a proxy's raw frame does.
type frame struct {
	stub
	Payload []byte
}

func (m *frame) Reset() { *m = frame{} }

// borrower keeps the bytes that it decodes, and lends them out when it encodes.
type borrower struct {
	stub
	data []byte
}

func (m *borrower) Reset()                      { *m = borrower{} }
func (m *borrower) Marshal() ([]byte, error)    { return m.data, nil }
func (m *borrower) Unmarshal(data []byte) error { m.data = data; return nil }

// importer is written as gogo would generate it. Its maps are in a file that only
// gogo has registered, and under another path than it is imported by.
type importer struct {
	Maps proto3.AllMaps `protobuf:"bytes,1,opt,name=maps,proto3"`
}

func (m *importer) Reset()       { *m = importer{} }
func (*importer) String() string { return "" }
func (*importer) ProtoMessage()  {}

var importerInfo gogo.InternalMessageInfo

//revive:disable:var-naming The generator chooses these names.
func (m *importer) XXX_Size() int                   { return importerInfo.Size(m) }
func (m *importer) XXX_Unmarshal(data []byte) error { return importerInfo.Unmarshal(m, data) }
func (m *importer) XXX_Marshal(dst []byte, deterministic bool) ([]byte, error) {
	return importerInfo.Marshal(dst, m, deterministic)
}

//revive:enable:var-naming

func (*importer) Descriptor() ([]byte, []int) {
	file, _ := proto.Marshal(&descriptorpb.FileDescriptorProto{
		Name:       new("importer.proto"),
		Dependency: []string{"vendor/theproto3.proto"},
		MessageType: []*descriptorpb.DescriptorProto{{
			Name: new("Importer"),
			Field: []*descriptorpb.FieldDescriptorProto{{
				Name:     new("maps"),
				Number:   new(int32(1)),
				Type:     descriptorpb.FieldDescriptorProto_TYPE_MESSAGE.Enum(),
				TypeName: new(".theproto3.AllMaps"),
			}},
		}},
	})
	var compressed bytes.Buffer
	writer := gzip.NewWriter(&compressed)
	_, _ = writer.Write(file)
	_ = writer.Close()
	return compressed.Bytes(), []int{0}
}
