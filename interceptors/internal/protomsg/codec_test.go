package protomsg_test

import (
	"bytes"
	"context"
	"errors"
	"net"
	"slices"
	"testing"
	"time"

	gogo "github.com/gogo/protobuf/proto"
	both "github.com/gogo/protobuf/test/combos/both"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/grpcguard/grpcguard/interceptors/internal/protomsg"
)

// teamCodec is a codec such as a gogo user registers, which also passes frames through.
type teamCodec struct{}

func (teamCodec) Name() string { return "proto" }

func (teamCodec) Marshal(v any) ([]byte, error) {
	if f, ok := v.(*frame); ok {
		return f.Payload, nil
	}
	return gogo.Marshal(v.(gogo.Message))
}

func (teamCodec) Unmarshal(data []byte, v any) error {
	if f, ok := v.(*frame); ok {
		f.Payload = data
		return nil
	}
	return gogo.Unmarshal(data, v.(gogo.Message))
}

type teamCodecV2 struct{ teamCodec }

func (c teamCodecV2) Marshal(v any) (mem.BufferSlice, error) {
	data, err := c.teamCodec.Marshal(v)
	return mem.BufferSlice{mem.SliceBuffer(data)}, err
}

func (c teamCodecV2) Unmarshal(data mem.BufferSlice, v any) error {
	return c.teamCodec.Unmarshal(data.Materialize(), v)
}

// restoreCodec lets a test register a codec. No test here may be parallel.
func restoreCodec(t *testing.T) {
	stock := encoding.GetCodecV2("proto")
	t.Cleanup(func() { encoding.RegisterCodecV2(stock) })
}

type received struct {
	data        []byte
	contentType []string
}

// echo starts a server that sends each request back. The function that it
// returns makes one call, and reports what the server received.
func echo(t *testing.T) func(req, reply any, options ...grpc.CallOption) received {
	seen := make(chan received, 1)
	server := grpc.NewServer(grpc.ForceServerCodec(teamCodec{}), grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		var f frame
		if err := stream.RecvMsg(&f); err != nil {
			return err
		}
		seen <- received{f.Payload, metadata.ValueFromIncomingContext(stream.Context(), "content-type")}
		return stream.SendMsg(&f)
	}))
	listener := bufconn.Listen(1 << 16)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	conn, err := grpc.NewClient("passthrough:///echo", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return func(req, reply any, options ...grpc.CallOption) received {
		t.Helper()
		if err := conn.Invoke(t.Context(), "/test.Echo/Echo", req, reply, options...); err != nil {
			t.Fatalf("%T: %v", req, err)
		}
		return <-seen
	}
}

// extended returns a message with two extensions, which gogo encodes in either order.
func extended(t *testing.T) *both.MyExtendable {
	m := new(both.MyExtendable)
	if err := errors.Join(gogo.SetExtension(m, both.E_FieldA, new(1.5)), gogo.SetExtension(m, both.E_FieldD, []int64{2, 1})); err != nil {
		t.Fatal(err)
	}
	return m
}

func TestEqualRequestsGoOutAsEqualBytes(t *testing.T) {
	check := func(t *testing.T, requests ...any) {
		call := echo(t)
		for _, req := range requests {
			reply := protomsg.New(req)
			first := call(req, reply, protomsg.StableBytes())
			// gogo's Equal would mind that unknown fields come back sorted.
			if sum(t, reply, nil) != sum(t, req, nil) {
				t.Fatalf("%T came back as %v, want %v", req, reply, req)
			}
			for range 50 {
				if !bytes.Equal(call(req, reply, protomsg.StableBytes()).data, first.data) {
					t.Fatalf("%T went out in two encodings", req)
				}
			}
		}
	}
	t.Run("stock codec", func(t *testing.T) {
		// The large maps take their buffers from the pool.
		oldSmall, currentSmall := structs(20)
		oldLarge, currentLarge := structs(500)
		check(t, oldSmall, currentSmall, oldLarge, currentLarge, newTagged())
	})
	t.Run("gogo codec", func(t *testing.T) {
		restoreCodec(t)
		encoding.RegisterCodec(teamCodec{})
		check(t, &both.OtherExtenable{M: extended(t)})
		check(t, slices.DeleteFunc(withMaps(), func(v any) bool {
			_, holdsCurrent := v.(*tagged) // gogo cannot decode the current message in it.
			return holdsCurrent
		})...)
	})
}

func TestContentTypeIsUnchanged(t *testing.T) {
	call, m := echo(t), wrapperspb.String("text")
	without, with := call(m, m).contentType, call(m, m, protomsg.StableBytes()).contentType
	if len(without) == 0 || !slices.Equal(with, without) {
		t.Errorf("the content-type is %q, want %q", with, without)
	}
}

func TestTheRegisteredCodecDoesTheRest(t *testing.T) {
	for name, register := range map[string]func(){
		"V1": func() { encoding.RegisterCodec(teamCodec{}) },
		"V2": func() { encoding.RegisterCodecV2(teamCodecV2{}) },
	} {
		t.Run(name, func(t *testing.T) {
			restoreCodec(t)
			register()
			call := echo(t)

			var raw frame
			if call(&frame{Payload: []byte("raw")}, &raw, protomsg.StableBytes()); string(raw.Payload) != "raw" {
				t.Errorf("the frame came back as %q", raw.Payload)
			}
			var timed taggedTime
			at := time.Unix(1e9, 0)
			if call(&taggedTime{At: &at}, &timed, protomsg.StableBytes()); timed.At == nil || !timed.At.Equal(at) {
				t.Errorf("the time came back as %v", timed.At)
			}
		})
	}
}
