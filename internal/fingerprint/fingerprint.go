// Package fingerprint hashes a protobuf message so that equal messages give equal
// sums, in any process and in any release.
//
// The sum is SHA-256 over a canonical form, which stored records depend on: to
// change it is to change dedupe.Format. The form is the protobuf wire encoding, with
//   - fields in order of number, extensions and oneof members among them;
//   - unknown fields as their raw bytes, in that same order, so that a server which
//     learns a plain field computes the sum that it did before;
//   - map entries in order of key, each with both its key and its value;
//   - the payload of an Any in canonical form, if its type is linked in.
package fingerprint

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"sync"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
)

const (
	// MaxDepth is how deeply messages may nest.
	MaxDepth = 500
	// MaxAnyDepth is how deeply Any may nest. It is lower because each level
	// decodes, and so copies, all that it holds.
	MaxAnyDepth = 16

	anyTypeURL, anyValue = 1, 2
)

// ErrTooDeep reports a message that nests past MaxDepth or MaxAnyDepth.
var ErrTooDeep = fmt.Errorf("the request nests more than %d messages, or %d Any messages, deep", MaxDepth, MaxAnyDepth)

var encoders = sync.Pool{New: func() any {
	e := new(encoder)
	e.collect = func(desc protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		e.push(desc.Number(), desc, value)
		return true
	}
	return e
}}

// Sum returns the fingerprint of message, without the fields in ignored.
func Sum(message protoreflect.Message, ignored Mask) ([sha256.Size]byte, error) {
	e := encoders.Get().(*encoder)
	defer encoders.Put(e)
	e.reset()
	e.depth, e.anyDepth, e.tooDeep = 0, 0, false

	e.message(message, ignored)
	if e.tooDeep {
		return [sha256.Size]byte{}, ErrTooDeep
	}
	return sha256.Sum256(e.bytes()), nil
}

// encoder writes the canonical form from its end to its start. A message's length
// is then known when its prefix is written, and time stays linear at any depth.
type encoder struct {
	backwardBuffer
	fields          []field // A stack: the fields of each message being written.
	collect         func(protoreflect.FieldDescriptor, protoreflect.Value) bool
	depth, anyDepth int
	tooDeep         bool
}

// field is a known field with its value, or an unknown one, whose value is its raw bytes.
type field struct {
	number  protoreflect.FieldNumber
	arrival int32 // The order among the values of one unknown field has meaning.
	desc    protoreflect.FieldDescriptor
	value   protoreflect.Value
}

func (e *encoder) push(number protoreflect.FieldNumber, desc protoreflect.FieldDescriptor, value protoreflect.Value) {
	e.fields = append(e.fields, field{number, int32(len(e.fields)), desc, value})
}

// compareFields is a total order, which spares the cost of a stable sort:
// a client chooses how many unknown fields there are.
func compareFields(a, b field) int {
	return cmp.Or(cmp.Compare(a.number, b.number), cmp.Compare(a.arrival, b.arrival))
}

func (e *encoder) message(m protoreflect.Message, ignored Mask) {
	if e.tooDeep = e.tooDeep || e.depth == MaxDepth; e.tooDeep {
		return
	}
	e.depth++
	base := len(e.fields)
	m.Range(e.collect)
	e.collectUnknown(m.GetUnknown())
	slices.SortFunc(e.fields[base:], compareFields)

	isAny := m.Descriptor().FullName() == "google.protobuf.Any"
	for i := len(e.fields) - 1; i >= base; i-- {
		switch f := e.fields[i]; {
		case ignored.drops(f.number):
		case f.desc == nil:
			e.raw(f.value.Bytes())
		case f.desc.IsMap():
			e.entries(f.desc, f.value.Map())
		case f.desc.IsList():
			e.list(f.desc, f.value.List(), ignored[f.number])
		case isAny && f.number == anyValue:
			e.payload(m.Get(m.Descriptor().Fields().ByNumber(anyTypeURL)).String(), f)
		default:
			e.tagged(f.desc, f.value, ignored[f.number])
		}
	}
	clear(e.fields[base:]) // The pool must not keep a request alive.
	e.fields = e.fields[:base]
	e.depth--
}

func (e *encoder) collectUnknown(raw []byte) {
	for len(raw) > 0 {
		number, _, size := protowire.ConsumeField(raw)
		if size < 0 { // Only SetUnknown can make a malformed tail. It counts as it is, last.
			number, size = protowire.MaxValidNumber, len(raw)
		}
		e.push(number, nil, protoreflect.ValueOfBytes(raw[:size]))
		raw = raw[size:]
	}
}

func (e *encoder) list(desc protoreflect.FieldDescriptor, list protoreflect.List, ignored Mask) {
	end, packed := e.len(), desc.IsPacked()
	for i := list.Len() - 1; i >= 0; i-- {
		if packed {
			e.scalar(desc.Kind(), list.Get(i))
		} else {
			e.tagged(desc, list.Get(i), ignored)
		}
	}
	if packed {
		e.delimit(desc.Number(), end)
	}
}

func (e *encoder) entries(desc protoreflect.FieldDescriptor, entries protoreflect.Map) {
	type entry struct{ key, value protoreflect.Value }
	sorted := make([]entry, 0, entries.Len())
	for key, value := range entries.Range {
		sorted = append(sorted, entry{key.Value(), value})
	}
	keyDesc, valueDesc := desc.MapKey(), desc.MapValue()
	compare := keyOrder(keyDesc.Kind())
	slices.SortFunc(sorted, func(a, b entry) int { return compare(a.key, b.key) })

	for _, entry := range slices.Backward(sorted) {
		end := e.len()
		e.tagged(valueDesc, entry.value, nil)
		e.tagged(keyDesc, entry.key, nil)
		e.delimit(desc.Number(), end)
	}
}

// payload writes the value of an Any. One that cannot be decoded counts as its raw bytes.
func (e *encoder) payload(typeURL string, value field) {
	if e.tooDeep = e.tooDeep || e.anyDepth == MaxAnyDepth; e.tooDeep {
		return
	}
	payload, err := unpack(typeURL, value.value.Bytes())
	if err != nil {
		e.tagged(value.desc, value.value, nil)
		return
	}
	end := e.len()
	e.anyDepth++
	e.message(payload, nil)
	e.anyDepth--
	if e.len() > end { // Like any empty bytes field, an empty payload is absent.
		e.delimit(anyValue, end)
	}
}

func unpack(typeURL string, encoded []byte) (protoreflect.Message, error) {
	messageType, err := protoregistry.GlobalTypes.FindMessageByURL(typeURL)
	if err != nil {
		return nil, err
	}
	message := messageType.New()
	return message, proto.UnmarshalOptions{AllowPartial: true}.Unmarshal(encoded, message.Interface())
}

// tagged writes one value with its tag.
func (e *encoder) tagged(desc protoreflect.FieldDescriptor, value protoreflect.Value, ignored Mask) {
	switch kind, end := desc.Kind(), e.len(); kind {
	case protoreflect.MessageKind:
		e.message(value.Message(), ignored)
		e.delimit(desc.Number(), end)
	case protoreflect.GroupKind:
		e.tag(desc.Number(), protowire.EndGroupType)
		e.message(value.Message(), ignored)
		e.tag(desc.Number(), protowire.StartGroupType)
	default:
		e.tag(desc.Number(), e.scalar(kind, value))
	}
}
