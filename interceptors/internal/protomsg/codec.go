package protomsg

import (
	"cmp"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	protocodec "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

var stableBytes = grpc.ForceCodecV2(stableCodec{})

// StableBytes is a call option under which equal requests go out as equal bytes.
//
// A server that lacks one of the client's map fields sees it as unknown bytes, and
// cannot tell that two orders of its entries are the same request. The option
// replaces the call's codec, so it suits only calls that have not chosen one.
func StableBytes() grpc.CallOption { return stableBytes }

// stableCodec encodes messages with their maps sorted. It leaves all else to the
// codec that the call would have had, which is the one registered as "proto".
type stableCodec struct{}

// Name is empty because grpc would add any other name to the content-type.
func (stableCodec) Name() string { return "" }

func (stableCodec) Marshal(v any) (mem.BufferSlice, error) {
	if m, ok := v.(proto.Message); ok {
		return marshalSorted(m)
	}
	if t := oldTypeOf(v); t != nil {
		// On an error the registered codec gets its turn, so that this option never
		// fails a call that would work without it.
		if data, err := marshalOld(v); err == nil {
			if !t.unordered {
				return mem.BufferSlice{mem.SliceBuffer(data)}, nil
			}
			// gogo's Marshal methods have no deterministic mode.
			if view, err := t.view(data); err == nil {
				sortUnknown(view)
				return marshalSorted(view.Interface())
			}
		}
	}
	// As in grpc, a V1 codec is looked for first.
	if codec := encoding.GetCodec(protocodec.Name); codec != nil {
		data, err := codec.Marshal(v)
		if err != nil {
			return nil, err
		}
		return mem.BufferSlice{mem.SliceBuffer(data)}, nil
	}
	return encoding.GetCodecV2(protocodec.Name).Marshal(v)
}

func (stableCodec) Unmarshal(data mem.BufferSlice, v any) error {
	if codec := encoding.GetCodec(protocodec.Name); codec != nil {
		return codec.Unmarshal(data.Materialize(), v)
	}
	return encoding.GetCodecV2(protocodec.Name).Unmarshal(data, v)
}

func marshalSorted(m proto.Message) (mem.BufferSlice, error) {
	options := proto.MarshalOptions{Deterministic: true}
	size := options.Size(m)
	options.UseCachedSize = true
	if mem.IsBelowBufferPoolingThreshold(size) {
		data, err := options.MarshalAppend(make([]byte, 0, size), m)
		if err != nil {
			return nil, err
		}
		return mem.BufferSlice{mem.SliceBuffer(data)}, nil
	}
	pool := mem.DefaultBufferPool()
	buffer := pool.Get(size)
	data, err := options.MarshalAppend((*buffer)[:0], m)
	if err != nil {
		pool.Put(buffer)
		return nil, err
	}
	*buffer = data
	return mem.BufferSlice{mem.NewBuffer(buffer, pool)}, nil
}

// sortUnknown orders the unknown fields of a view by number, at every depth, since
// an old message's extensions are among them. Values of one field keep their order.
func sortUnknown(view protoreflect.Message) {
	for field, value := range view.Range {
		switch {
		case field.Message() == nil, field.IsMap() && field.MapValue().Message() == nil:
		case field.IsMap():
			for _, entry := range value.Map().Range {
				sortUnknown(entry.Message())
			}
		case field.IsList():
			for i := range value.List().Len() {
				sortUnknown(value.List().Get(i).Message())
			}
		default:
			sortUnknown(value.Message())
		}
	}

	var fields [][]byte
	for rest := view.GetUnknown(); len(rest) > 0; {
		_, _, size := protowire.ConsumeField(rest) // Decoding the view has checked these bytes.
		fields, rest = append(fields, rest[:size]), rest[size:]
	}
	slices.SortStableFunc(fields, func(a, b []byte) int {
		numberA, _, _ := protowire.ConsumeTag(a)
		numberB, _, _ := protowire.ConsumeTag(b)
		return cmp.Compare(numberA, numberB)
	})
	view.SetUnknown(slices.Concat(fields...))
}
