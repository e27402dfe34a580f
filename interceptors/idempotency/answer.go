package idempotency

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	spb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/grpcguard/grpcguard/dedupe"
)

// answer is all that a handler sent: a reply or a final error, and metadata.
type answer struct {
	reply           any // As a grpc.UnaryHandler returns it.
	final           *status.Status
	header, trailer []pair
}

// A stored answer is a protobuf message with these fields, all of type bytes.
// Records depend on them: to change one is to change dedupe.Format.
const (
	fieldReply   = 1 // The reply, encoded.
	fieldType    = 2 // The reply's full name, unless a linked proto declares it for the method.
	fieldStatus  = 3 // A google.rpc.Status, in place of a reply.
	fieldHeader  = 4 // Repeated: a key, a NUL and a value.
	fieldTrailer = 5 // The same.
)

// codec is the dedupe.Codec of one call's answers.
type codec struct{ *call }

// ReplyCodec serves dedupe.CompleteWith, to which a handler gives a bare reply.
func (c codec) ReplyCodec() dedupe.Codec[any] { return replyCodec{c} }

// replyCodec stores a reply with the metadata that its handler has set so far.
type replyCodec struct{ answers codec }

func (c replyCodec) Append(dst []byte, reply any) ([]byte, error) {
	a, _ := c.answers.sent.answer(reply, nil)
	return c.answers.Append(dst, a)
}

func (c replyCodec) Decode(data []byte) (any, error) {
	a, err := c.answers.Decode(data)
	return a.reply, err
}

func (c codec) Append(dst []byte, a answer) ([]byte, error) {
	for _, p := range a.header {
		dst = appendText(dst, fieldHeader, p.key+"\x00"+p.value)
	}
	for _, p := range a.trailer {
		dst = appendText(dst, fieldTrailer, p.key+"\x00"+p.value)
	}
	if a.final != nil {
		final := a.final.Proto()
		final.Message = strings.ToValidUTF8(final.GetMessage(), "\uFFFD") // As grpc-go sends it.
		return appendMessage(dst, fieldStatus, final)
	}
	reply, ok := a.reply.(proto.Message)
	if !ok {
		return nil, fmt.Errorf("the reply is a %T, not a protobuf message", a.reply)
	}
	if name := proto.MessageName(reply); c.method.Descriptor == nil || name != c.method.Descriptor.Output().FullName() {
		dst = appendText(dst, fieldType, string(name))
	}
	return appendMessage(dst, fieldReply, reply)
}

func appendText(dst []byte, number protowire.Number, text string) []byte {
	return protowire.AppendString(protowire.AppendTag(dst, number, protowire.BytesType), text)
}

func appendMessage(dst []byte, number protowire.Number, message proto.Message) ([]byte, error) {
	size := proto.Size(message)
	dst = slices.Grow(dst, protowire.SizeTag(number)+protowire.SizeBytes(size))
	dst = protowire.AppendVarint(protowire.AppendTag(dst, number, protowire.BytesType), uint64(size))
	return proto.MarshalOptions{UseCachedSize: true}.MarshalAppend(dst, message)
}

func (c codec) Decode(data []byte) (answer, error) {
	var a answer
	var replyType protoreflect.FullName
	if c.method.Descriptor != nil {
		replyType = c.method.Descriptor.Output().FullName()
	}
	for len(data) > 0 {
		number, wireType, n := protowire.ConsumeTag(data)
		if n < 0 || wireType != protowire.BytesType {
			return answer{}, errors.New("a field has a bad tag")
		}
		value, m := protowire.ConsumeBytes(data[n:])
		if m < 0 {
			return answer{}, errors.New("a field is cut short")
		}
		data = data[n+m:]

		var err error
		switch number {
		case fieldHeader:
			a.header = append(a.header, parsePair(value))
		case fieldTrailer:
			a.trailer = append(a.trailer, parsePair(value))
		case fieldType:
			replyType = protoreflect.FullName(value)
		case fieldReply:
			a.reply, err = parseReply(replyType, value)
		case fieldStatus:
			final := new(spb.Status)
			err = proto.Unmarshal(value, final)
			a.final = status.FromProto(final)
		}
		if err != nil {
			return answer{}, err
		}
	}
	if (a.reply == nil) == (a.final.Err() == nil) || a.reply != nil && a.final != nil {
		return answer{}, errors.New("it must hold either a reply or an error")
	}
	return a, nil
}

func parsePair(b []byte) pair {
	key, value, _ := strings.Cut(string(b), "\x00")
	return pair{key, value}
}

func parseReply(name protoreflect.FullName, encoded []byte) (proto.Message, error) {
	messageType, err := protoregistry.GlobalTypes.FindMessageByName(name)
	if err != nil {
		return nil, fmt.Errorf("the reply's type %q: %w", name, err)
	}
	reply := messageType.New().Interface()
	return reply, proto.Unmarshal(encoded, reply)
}
