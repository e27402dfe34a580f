package protomsg

import (
	"fmt"

	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/known/anypb"
)

var anyMessage = new(anypb.Any).ProtoReflect().Descriptor()

// viewSchema copies root, and every message that it refers to, into one new file.
// The copy has the same wire format, and is loosened so that decoding keeps whatever
// an old message encodes:
//   - It is proto2 with no required fields, so a string need not be UTF-8, and a
//     zero that was sent stays present.
//   - Enums and plain 32-bit integers have 64 bits, as a cast Go type may.
//   - A message whose fields are not known is a bytes field.
//
// Only root and Any keep their names. Extensions become unknown fields.
// unordered reports whether any of the messages has a map or takes extensions.
func viewSchema(root protoreflect.MessageDescriptor, known *catalog) (schema protoreflect.MessageDescriptor, unordered bool, err error) {
	b := schemaBuilder{
		root:   root.FullName(),
		known:  known,
		copies: map[protoreflect.MessageDescriptor]protoreflect.FullName{},
		file: &descriptorpb.FileDescriptorProto{
			Name:       new("view.proto"),
			Package:    new(string(root.FullName().Parent())),
			Dependency: []string{anyMessage.ParentFile().Path()},
		},
	}
	b.topLevel(root)
	file, err := protodesc.NewFile(b.file, protoregistry.GlobalFiles)
	if err != nil {
		return nil, false, fmt.Errorf("the schema of %s: %w", root.FullName(), err)
	}
	return file.Messages().ByName(root.Name()), b.unordered, nil
}

type schemaBuilder struct {
	root      protoreflect.FullName
	known     *catalog
	file      *descriptorpb.FileDescriptorProto
	copies    map[protoreflect.MessageDescriptor]protoreflect.FullName
	unordered bool
}

// topLevel adds a copy of source to the file, once, and returns the copy's name.
func (b *schemaBuilder) topLevel(source protoreflect.MessageDescriptor) protoreflect.FullName {
	name, ok := b.copies[source]
	if ok {
		return name
	}
	if name = b.root; len(b.copies) > 0 {
		name = protoreflect.FullName(fmt.Sprintf("%s_%d", b.root, len(b.copies)))
	}
	b.copies[source] = name // This comes first, since source may refer to itself.
	message := b.message(source, name)
	b.file.MessageType = append(b.file.MessageType, message)
	return name
}

func (b *schemaBuilder) message(source protoreflect.MessageDescriptor, name protoreflect.FullName) *descriptorpb.DescriptorProto {
	message := &descriptorpb.DescriptorProto{Name: new(string(name.Name()))}
	if source.IsMapEntry() {
		message.Options = &descriptorpb.MessageOptions{MapEntry: new(true)}
	}
	if source.IsMapEntry() || source.ExtensionRanges().Len() > 0 {
		b.unordered = true
	}
	var lastOneof protoreflect.FullName // The members of a oneof are declared together.
	for i := range source.Fields().Len() {
		from := source.Fields().Get(i)
		field := b.field(from, message, name)
		if field == nil {
			continue
		}
		if oneof := from.ContainingOneof(); oneof != nil {
			if oneof.FullName() != lastOneof {
				lastOneof = oneof.FullName()
				message.OneofDecl = append(message.OneofDecl, &descriptorpb.OneofDescriptorProto{Name: new(string(oneof.Name()))})
			}
			field.OneofIndex = new(int32(len(message.OneofDecl) - 1))
		}
		message.Field = append(message.Field, field)
	}
	return message
}

// field copies a field of the message parent. It returns nil for one whose struct
// tag says too little, which the view then keeps among its unknown fields.
func (b *schemaBuilder) field(source protoreflect.FieldDescriptor, parent *descriptorpb.DescriptorProto, parentName protoreflect.FullName) *descriptorpb.FieldDescriptorProto {
	field := &descriptorpb.FieldDescriptorProto{
		Name:   new(string(source.Name())),
		Number: new(int32(source.Number())),
		Label:  descriptorpb.FieldDescriptorProto_LABEL_OPTIONAL.Enum(),
	}
	if !source.Name().IsValid() {
		field.Name = new(fmt.Sprintf("field%d", source.Number()))
	}
	if source.Cardinality() == protoreflect.Repeated {
		field.Label = descriptorpb.FieldDescriptorProto_LABEL_REPEATED.Enum()
	}
	if source.IsPacked() {
		field.Options = &descriptorpb.FieldOptions{Packed: new(true)}
	}

	kind, message := source.Kind(), source.Message()
	switch {
	case !kind.IsValid():
		return nil
	case kind == protoreflect.EnumKind, kind == protoreflect.Int32Kind:
		kind = protoreflect.Int64Kind
	case kind == protoreflect.Uint32Kind:
		kind = protoreflect.Uint64Kind
	case message == nil:
	case kind == protoreflect.GroupKind && message.Parent() != source.Parent():
		return nil
	case kind == protoreflect.GroupKind, source.IsMap():
		// The type of a group or a map entry must be nested in parent, and named after the field.
		name := parentName.Append(message.Name())
		if !source.Name().IsValid() {
			name = parentName.Append(protoreflect.Name(fmt.Sprintf("Field%dEntry", source.Number())))
		}
		parent.NestedType = append(parent.NestedType, b.message(message, name))
		field.TypeName = new("." + string(name))
	case message.FullName() == anyMessage.FullName():
		// A fingerprint knows an Any by its name, and looks into its payload.
		field.TypeName = new("." + string(anyMessage.FullName()))
	default:
		if message = b.known.resolve(message); message != nil {
			field.TypeName = new("." + string(b.topLevel(message)))
		} else {
			kind = protoreflect.BytesKind
		}
	}
	field.Type = descriptorpb.FieldDescriptorProto_Type(kind).Enum()
	return field
}
