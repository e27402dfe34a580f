package interceptors_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"

	gogo "github.com/gogo/protobuf/types"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
	_ "google.golang.org/protobuf/types/known/structpb" // These register the schemas that gogo's types share.
	_ "google.golang.org/protobuf/types/known/typepb"

	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/interceptors"
	"github.com/grpcguard/grpcguard/interceptors/idempotency"
	"github.com/grpcguard/grpcguard/interceptors/method"
	"github.com/grpcguard/grpcguard/interceptors/retry"
	"github.com/grpcguard/grpcguard/internal/refusal"
	"github.com/grpcguard/grpcguard/internal/testkit/grpctest"
)

// The service gogo.v1.Declared is registered, and gogo.v1.Unlisted is not, as is usual with gogo.
func init() {
	file, err := protodesc.NewFile(&descriptorpb.FileDescriptorProto{
		Name: new("gogo/v1/declared.proto"), Package: new("gogo.v1"),
		Dependency: []string{"google/protobuf/struct.proto", "google/protobuf/type.proto"},
		Service: []*descriptorpb.ServiceDescriptorProto{{Name: new("Declared"), Method: []*descriptorpb.MethodDescriptorProto{
			{Name: new("Buy"), InputType: new(".google.protobuf.Type"), OutputType: new(".google.protobuf.Struct")},
		}}},
	}, protoregistry.GlobalFiles)
	if err == nil {
		err = protoregistry.GlobalFiles.RegisterFile(file)
	}
	if err != nil {
		panic(err)
	}
}

type gogoShop struct{ runs atomic.Int64 }

func (s *gogoShop) Buy(_ context.Context, req *gogo.Type) (*gogo.Struct, error) {
	if s.runs.Add(1); req.GetSyntax() == gogo.Syntax_SYNTAX_PROTO3 {
		return nil, errBadGateway
	}
	return receiptFor(req.GetName()), nil
}

func receiptFor(name string) *gogo.Struct {
	return &gogo.Struct{Fields: map[string]*gogo.Value{"for": {Kind: &gogo.Value_StringValue{StringValue: name}}}}
}

func TestMessagesOfTheOlderAPIAreDeduplicated(t *testing.T) {
	const declared, unlisted = "/gogo.v1.Declared/Buy", "/gogo.v1.Unlisted/Buy"
	synctest.Test(t, func(t *testing.T) {
		shop, specs := &gogoShop{}, method.Specs{declared: {KeyField: "name"}}
		checkType := func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
			reply, err := next(ctx, req)
			if _, ok := reply.(*gogo.Struct); !ok && err == nil {
				t.Errorf("an interceptor got a %T", reply)
			}
			return reply, err
		}
		g := serve(t, &guarded{cfg: interceptors.ServerConfig{
			Methods: specs, Unary: []grpc.UnaryServerInterceptor{checkType},
			Recover: idempotency.Recoveries{declared: idempotency.Recover(func(context.Context, *gogo.Type) (*gogo.Struct, error) {
				return receiptFor("recovered"), nil
			})},
		}})
		server := grpctest.Serve(t, func(s *grpc.Server) {
			s.RegisterService(unaryService("gogo.v1.Declared", "Buy", shop.Buy), shop)
			s.RegisterService(unaryService("gogo.v1.Unlisted", "Buy", shop.Buy), shop)
		}, g.guard.Options()...)
		stock, ours := server.Conn(), server.Conn(clientPreset(t, interceptors.ClientConfig{Methods: specs})...)

		want := func(conn *grpc.ClientConn, name string, req *gogo.Type, receipt string, runs int64, opts ...grpc.CallOption) {
			t.Helper()
			for range 2 {
				var reply gogo.Struct
				if err := conn.Invoke(t.Context(), name, req, &reply, opts...); err != nil || !reply.Equal(receiptFor(receipt)) || shop.runs.Load() != runs {
					t.Errorf("got %v and %v after %d runs, want %q after %d", &reply, err, shop.runs.Load(), receipt, runs)
				}
			}
		}
		want(stock, declared, &gogo.Type{Name: "a"}, "a", 1)
		want(ours, declared, &gogo.Type{Name: "a"}, "a", 1)
		want(ours, declared, &gogo.Type{}, "b", 2, retry.WithKey("b"))
		want(ours, unlisted, &gogo.Type{Name: "text"}, "text", 3, retry.WithKey("c"))
		want(ours, declared, &gogo.Type{Name: "d", Syntax: gogo.Syntax_SYNTAX_PROTO3}, "recovered", 4)
		wantReason(t, ours.Invoke(t.Context(), unlisted, &gogo.Type{Name: "other"}, &gogo.Struct{}, retry.WithKey("c")), refusal.KeyReused, "")

		failing := &gogo.Type{Syntax: gogo.Syntax_SYNTAX_PROTO3}
		if err := ours.Invoke(t.Context(), unlisted, failing, &gogo.Struct{}, retry.WithKey("e")); !errors.Is(err, errBadGateway) {
			t.Errorf("got %v", err)
		}
		if err := g.guard.Resolve(t.Context(), dedupe.Key{Caller: "default", Method: unlisted, Name: "e"}, receiptFor("resolved")); err != nil {
			t.Error(err)
		}
		want(ours, unlisted, failing, "resolved", 5, retry.WithKey("e"))
	})
}
