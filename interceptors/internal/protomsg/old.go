package protomsg

import (
	"bytes"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/protoadapt"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"
)

// These are the methods by which an old message may encode itself. Generated code
// has the XXX_ ones, and gogo's plugins add the plain ones. A hand-written struct
// may have none, and then package proto encodes it by its struct tags.
type (
	marshaler      interface{ Marshal() ([]byte, error) }
	unmarshaler    interface{ Unmarshal([]byte) error }
	tableMarshaler interface {
		XXX_Size() int
		XXX_Marshal(dst []byte, deterministic bool) ([]byte, error)
	}
	tableUnmarshaler interface{ XXX_Unmarshal([]byte) error }
)

// oldType is what is known about one Go type of old message.
type oldType struct {
	name      protoreflect.FullName
	schema    protoreflect.MessageDescriptor
	schemaErr error
	unordered bool  // It can hold maps or extensions, which gogo encodes in random order.
	tagsErr   error // Why package proto would lose data if it went by the struct tags.
}

var oldTypes sync.Map // From reflect.Type to *oldType.

// oldTypeOf returns nil if v, which is not a current message, is not an old one either.
func oldTypeOf(v any) *oldType {
	if _, ok := v.(protoadapt.MessageV1); !ok {
		return nil
	}
	goType := reflect.TypeOf(v)
	t, ok := oldTypes.Load(goType)
	if !ok {
		t, _ = oldTypes.LoadOrStore(goType, newOldType(goType))
	}
	return t.(*oldType)
}

func newOldType(goType reflect.Type) *oldType {
	if goType.Kind() != reflect.Pointer || !encodable(goType) {
		return nil
	}
	t := new(oldType)
	reachable := reachableFrom(goType)
	t.tagsErr = checkTags(reachable)

	known := newCatalog(reachable)
	source, named := known.describe(goType)
	if source == nil {
		t.schemaErr = fmt.Errorf("cannot derive a schema from the struct tags of %v", goType)
		return t
	}
	if named {
		t.name = source.FullName()
	}
	t.schema, t.unordered, t.schemaErr = viewSchema(source, known)
	return t
}

// encodable tells a message from a type that only poses as one, such as a proxy's
// raw frame. That has data but neither tags nor methods, so only its own codec can
// read it.
func encodable(pointer reflect.Type) bool {
	switch reflect.Zero(pointer).Interface().(type) {
	case marshaler, tableMarshaler:
		return true
	}
	if pointer.Elem().Kind() != reflect.Struct {
		return false
	}
	for field := range pointer.Elem().Fields() {
		if field.Tag.Get("protobuf") != "" || field.Tag.Get("protobuf_oneof") != "" || strings.HasPrefix(field.Name, "XXX_") {
			return true
		}
	}
	return pointer.Elem().NumField() == 0
}

// checkTags finds a field that package proto would take for an empty message.
func checkTags(structs []reflect.Type) error {
	for _, t := range structs {
		if reflect.PointerTo(t).Implements(reflect.TypeFor[marshaler]()) {
			continue
		}
		for field := range t.Fields() {
			for option := range strings.SplitSeq(field.Tag.Get("protobuf"), ",") {
				switch name, _, _ := strings.Cut(option, "="); name {
				case "stdtime", "stdduration", "wktptr", "customtype":
					return fmt.Errorf("%v.%s is a %s field, so its message needs Marshal and Unmarshal methods", t, field.Name, name)
				}
			}
		}
	}
	return nil
}

// view decodes the wire encoding of a message of this type.
func (t *oldType) view(data []byte) (protoreflect.Message, error) {
	if t.schemaErr != nil {
		return nil, t.schemaErr
	}
	view := dynamicpb.NewMessage(t.schema)
	if err := proto.Unmarshal(data, view); err != nil {
		return nil, err
	}
	return view, nil
}

// marshalOld returns the wire encoding of v, with map entries and extensions in any order.
// The result may be v's own memory, but appending to it is safe.
func marshalOld(v any) (data []byte, err error) {
	t := oldTypeOf(v)
	if t == nil {
		return nil, errNotMessage(v)
	}
	if IsNil(v) {
		return nil, nil
	}
	defer panicToError(v, &err)
	switch m := v.(type) {
	case marshaler:
		data, err = m.Marshal()
		return slices.Clip(data), err
	case tableMarshaler:
		// XXX_Size also stores the sizes of nested messages, which XXX_Marshal needs.
		return m.XXX_Marshal(make([]byte, 0, m.XXX_Size()), false)
	}
	if t.tagsErr != nil {
		return nil, t.tagsErr
	}
	return proto.Marshal(protoadapt.MessageV2Of(v.(protoadapt.MessageV1)))
}

func unmarshalOld(data []byte, v any) (err error) {
	t := oldTypeOf(v)
	if t == nil {
		return errNotMessage(v)
	}
	defer panicToError(v, &err)
	old := v.(protoadapt.MessageV1)
	old.Reset()
	data = bytes.Clone(data) // A custom type may keep the bytes that it is given.
	switch m := v.(type) {
	case unmarshaler:
		return m.Unmarshal(data)
	case tableUnmarshaler:
		return m.XXX_Unmarshal(data)
	}
	if t.tagsErr != nil {
		return t.tagsErr
	}
	return proto.Unmarshal(data, protoadapt.MessageV2Of(old))
}

func copyOld(dst, src any) error {
	data, err := marshalOld(src)
	if err != nil {
		return err
	}
	return unmarshalOld(data, dst)
}

// panicToError is deferred around the encoding of an old message. Package proto
// panics on a struct that it cannot handle, and gogo's code on a nil in a list.
func panicToError(v any, err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("cannot encode or decode %T: %v", v, cause)
	}
}

func errNotMessage(v any) error {
	return fmt.Errorf("%T is not a protobuf message", v)
}
