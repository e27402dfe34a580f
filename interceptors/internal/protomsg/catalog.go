package protomsg

import (
	"bytes"
	"compress/gzip"
	"io"
	"reflect"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/protoadapt"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
)

// reachableFrom lists the struct types that a value of type root can hold, its own
// among them. It does not look inside a current message, whose descriptor is complete.
func reachableFrom(root reflect.Type) []reflect.Type {
	var structs []reflect.Type
	seen := map[reflect.Type]bool{}
	var visit func(reflect.Type)
	visit = func(t reflect.Type) {
		if seen[t] {
			return
		}
		seen[t] = true
		switch t.Kind() {
		case reflect.Pointer, reflect.Slice, reflect.Map:
			visit(t.Elem())
		case reflect.Struct:
			structs = append(structs, t)
			if reflect.PointerTo(t).Implements(reflect.TypeFor[proto.Message]()) {
				return
			}
			for field := range t.Fields() {
				if field.IsExported() {
					visit(field.Type)
				}
			}
			for _, wrapper := range oneofWrappers(t) {
				visit(reflect.TypeOf(wrapper))
			}
		}
	}
	visit(root)
	return structs
}

// oneofWrappers returns a value of each type that the oneof fields of a struct can hold.
func oneofWrappers(t reflect.Type) []any {
	defer func() { _ = recover() }() // A method promoted from a nil embedded field panics.
	for _, name := range []string{"XXX_OneofWrappers", "XXX_OneofFuncs"} {
		if method := reflect.New(t).MethodByName(name); method.IsValid() {
			results := method.Call(nil)
			return results[len(results)-1].Interface().([]any)
		}
	}
	return nil
}

// catalog finds the messages that an old message refers to. gogo keeps its files in
// a registry of its own, often under other paths than they are imported by, so the
// catalog asks the Go types for their descriptors and matches them by message name.
type catalog struct {
	messages map[protoreflect.FullName]protoreflect.MessageDescriptor
	files    map[*byte]protoreflect.FileDescriptor // By the first byte of the compressed form.
}

func newCatalog(structs []reflect.Type) *catalog {
	c := &catalog{
		messages: map[protoreflect.FullName]protoreflect.MessageDescriptor{},
		files:    map[*byte]protoreflect.FileDescriptor{},
	}
	for _, t := range structs {
		if message, _ := c.describe(reflect.PointerTo(t)); message != nil {
			c.messages[message.FullName()] = message
		}
	}
	return c
}

// resolve returns the full descriptor of a message that another one refers to,
// or nil if nothing is known of its fields.
func (c *catalog) resolve(reference protoreflect.MessageDescriptor) protoreflect.MessageDescriptor {
	if reference.Fields().Len() > 0 {
		return reference
	}
	message := c.messages[reference.FullName()]
	if message == nil {
		// A time.Time has no descriptor, but the Timestamp that it stands for may be linked in.
		found, _ := protoregistry.GlobalFiles.FindDescriptorByName(reference.FullName())
		message, _ = found.(protoreflect.MessageDescriptor)
	}
	if message == nil || message.Fields().Len() == 0 {
		return nil
	}
	return message
}

// describe returns the descriptor of a pointer type, or nil if it has none. Unless
// named is true, the descriptor's name is made up from that of the Go type.
func (c *catalog) describe(pointer reflect.Type) (message protoreflect.MessageDescriptor, named bool) {
	defer func() { _ = recover() }() // Package proto panics on struct tags that it cannot read.
	switch v := reflect.New(pointer.Elem()).Interface().(type) {
	case proto.Message:
		return v.ProtoReflect().Descriptor(), true
	case protoadapt.MessageV1:
		if message := c.generated(v); message != nil {
			return message, true
		}
		_, named := v.(interface{ XXX_MessageName() string })
		message := protoadapt.MessageV2Of(v).ProtoReflect().Descriptor()
		return message, named || message.Parent() != nil
	}
	return nil, false
}

// generated returns the descriptor that a generator embedded in v's code, or nil.
// Package proto would ignore it for a struct without tags, which gogo allows.
func (c *catalog) generated(v any) protoreflect.MessageDescriptor {
	described, ok := v.(interface{ Descriptor() ([]byte, []int) })
	if !ok {
		return nil
	}
	compressed, path := described.Descriptor()
	if len(compressed) == 0 || len(path) == 0 {
		return nil
	}
	file := c.files[&compressed[0]]
	if file == nil {
		var err error
		if file, err = parseFile(compressed); err != nil {
			return nil
		}
		c.files[&compressed[0]] = file
		c.add(file.Messages())
	}
	message := file.Messages().Get(path[0])
	for _, index := range path[1:] {
		message = message.Messages().Get(index)
	}
	return message
}

// add takes in a file's other messages too, since a field may hold one of them
// in a cast or custom Go type, which has no descriptor.
func (c *catalog) add(messages protoreflect.MessageDescriptors) {
	for i := range messages.Len() {
		message := messages.Get(i)
		c.messages[message.FullName()] = message
		c.add(message.Messages())
	}
}

// parseFile leaves a placeholder for each type that the file imports.
func parseFile(compressed []byte) (protoreflect.FileDescriptor, error) {
	reader, err := gzip.NewReader(bytes.NewReader(compressed))
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(reader)
	if err != nil {
		return nil, err
	}
	file := new(descriptorpb.FileDescriptorProto)
	if err := proto.Unmarshal(data, file); err != nil {
		return nil, err
	}
	return protodesc.FileOptions{AllowUnresolvable: true}.New(file, nil)
}
