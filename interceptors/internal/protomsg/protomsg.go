// Package protomsg handles protobuf messages of both Go APIs alike.
//
// A current message has a ProtoReflect method, and goes straight to package
// proto. An old message, such as gogo generates, has only Reset, String and
// ProtoMessage. Package proto can wrap one, but its reflection panics on gogo's
// non-nullable fields and sees nothing in a time.Time or a custom type. So an
// old message is read and written only through its wire encoding, and a copy of
// one keeps just what the wire carries: a time.Time, for example, comes back in UTC.
package protomsg

import (
	"fmt"
	"reflect"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// Is reports whether v is a protobuf message of either API.
func Is(v any) bool {
	_, current := v.(proto.Message)
	return current || oldTypeOf(v) != nil
}

// Name returns the message's full name, or "" if an old message does not tell.
func Name(v any) protoreflect.FullName {
	if m, ok := v.(proto.Message); ok {
		return proto.MessageName(m)
	}
	if t := oldTypeOf(v); t != nil {
		return t.name
	}
	return ""
}

// View returns a read-only reflective view of v, which shows all that v would
// send, for fingerprinting and for reading a key field.
//
// The view of an old message is a snapshot. Its descriptor has the message's
// name, field numbers and oneofs, but is not the registered one (see viewSchema).
func View(v any) (protoreflect.Message, error) {
	if m, ok := v.(proto.Message); ok {
		return m.ProtoReflect(), nil
	}
	data, err := marshalOld(v)
	if err != nil {
		return nil, err
	}
	return oldTypeOf(v).view(data)
}

// AppendDelimited adds v's wire encoding to dst, after its length as a varint.
func AppendDelimited(dst []byte, v any) ([]byte, error) {
	if m, ok := v.(proto.Message); ok {
		dst = protowire.AppendVarint(dst, uint64(proto.Size(m)))
		return proto.MarshalOptions{UseCachedSize: true}.MarshalAppend(dst, m)
	}
	data, err := marshalOld(v)
	if err != nil {
		return nil, err
	}
	return protowire.AppendBytes(dst, data), nil
}

// Unmarshal resets v and decodes data into it, keeping no reference to data.
func Unmarshal(data []byte, v any) error {
	if IsNil(v) {
		return fmt.Errorf("cannot decode into a nil %T", v)
	}
	if m, ok := v.(proto.Message); ok {
		return proto.Unmarshal(data, m)
	}
	return unmarshalOld(data, v)
}

// New returns an empty message of v's Go type. v may be a typed nil.
// If v is not a message, New returns the zero T.
func New[T any](v T) T {
	var empty T
	if m, ok := any(v).(proto.Message); ok {
		empty, _ = m.ProtoReflect().New().Interface().(T)
	} else if oldTypeOf(v) != nil {
		empty = reflect.New(reflect.TypeOf(v).Elem()).Interface().(T)
	}
	return empty
}

// Clone returns a deep copy of the same Go type. The copy of a typed nil is nil.
func Clone[T any](v T) (T, error) {
	if m, ok := any(v).(proto.Message); ok {
		clone, ok := proto.Clone(m).(T)
		if !ok {
			return clone, fmt.Errorf("cannot copy %T, which only wraps a message", v)
		}
		return clone, nil
	}
	if Is(v) && IsNil(v) {
		return v, nil
	}
	clone := New(v)
	return clone, copyOld(clone, v)
}

// Copy makes dst equal to src, which has its type.
func Copy(dst, src any) error {
	to, _ := dst.(proto.Message)
	from, _ := src.(proto.Message)
	switch {
	case IsNil(dst):
		return fmt.Errorf("cannot copy into a nil %T", dst)
	case to != nil && from != nil && to.ProtoReflect().Descriptor() == from.ProtoReflect().Descriptor():
		if to != from {
			proto.Reset(to)
			proto.Merge(to, from)
		}
		return nil
	case to == nil && reflect.TypeOf(dst) == reflect.TypeOf(src):
		return copyOld(dst, src)
	}
	return fmt.Errorf("cannot copy %T into %T: they are different messages", src, dst)
}

// WithString returns a copy of v, of the same Go type, with the top-level string
// field of this number set.
func WithString(v any, field protoreflect.FieldNumber, value string) (any, error) {
	if m, ok := v.(proto.Message); ok {
		clone := m.ProtoReflect().New()
		desc, err := StringField(clone.Descriptor(), field)
		if err != nil {
			return nil, err
		}
		proto.Merge(clone.Interface(), m)
		clone.Set(desc, protoreflect.ValueOfString(value))
		return clone.Interface(), nil
	}

	data, err := marshalOld(v)
	if err != nil {
		return nil, err
	}
	t := oldTypeOf(v)
	if t.schemaErr != nil {
		return nil, t.schemaErr
	}
	if _, err := StringField(t.schema, field); err != nil {
		return nil, err
	}
	// The last value of a field wins when a message is decoded.
	data = protowire.AppendString(protowire.AppendTag(data, field, protowire.BytesType), value)
	clone := New(v)
	return clone, unmarshalOld(data, clone)
}

// StringField returns the message's field of this number, or an error unless it holds one string.
func StringField(message protoreflect.MessageDescriptor, number protoreflect.FieldNumber) (protoreflect.FieldDescriptor, error) {
	field := message.Fields().ByNumber(number)
	if field == nil || field.Kind() != protoreflect.StringKind || field.IsList() {
		return nil, fmt.Errorf("%s has no string field %d", message.FullName(), number)
	}
	return field, nil
}

// IsNil reports whether v is nil, or a nil pointer.
func IsNil(v any) bool {
	value := reflect.ValueOf(v)
	return v == nil || value.Kind() == reflect.Pointer && value.IsNil()
}
