package guard_test

import (
	"context"
	"strings"
	"testing"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"

	grpcguardv1 "github.com/grpcguard/grpcguard/gen/grpcguard/v1"
	"github.com/grpcguard/grpcguard/interceptors"
	"github.com/grpcguard/grpcguard/interceptors/caller"
	"github.com/grpcguard/grpcguard/interceptors/concurrency"
	"github.com/grpcguard/grpcguard/interceptors/method"
	"github.com/grpcguard/grpcguard/internal/testkit/grpctest/testpb"
	"github.com/grpcguard/grpcguard/internal/testkit/observetest"
	"github.com/grpcguard/grpcguard/limiter"
	"github.com/grpcguard/grpcguard/observe"
)

// The tests of this package link a proto whose declaration would stop the servers of any other.
func TestMain(m *testing.M) {
	options := &descriptorpb.MethodOptions{}
	proto.SetExtension(options, grpcguardv1.E_Method, &grpcguardv1.Method{KeyField: "no_such_field", Cost: 3, Pool: "till", Priority: grpcguardv1.Priority_PRIORITY_LOW})
	file, err := protodesc.NewFile(&descriptorpb.FileDescriptorProto{
		Name: new("vendor/v1/shop.proto"), Package: new("vendor.v1"), Dependency: []string{testpb.File_guardtest_v1_guardtest_proto.Path()},
		Service: []*descriptorpb.ServiceDescriptorProto{{Name: new("Shop"), Method: []*descriptorpb.MethodDescriptorProto{
			{Name: new("Buy"), InputType: new(".guardtest.v1.Message"), OutputType: new(".guardtest.v1.Message"), Options: options},
		}}},
	}, protoregistry.GlobalFiles)
	if err == nil {
		err = protoregistry.GlobalFiles.RegisterFile(file)
	}
	if err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m)
}

func TestGoCorrectsABadDeclarationForEveryGuard(t *testing.T) {
	start := func(specs method.Specs, burst int) error {
		guard, err := interceptors.NewServer(interceptors.NoStore, caller.SingleTenant(), interceptors.ServerConfig{
			Methods: specs, Concurrency: concurrency.Config{Adaptive: true}, Overall: limiter.Limit{Rate: 1, Burst: burst},
		})
		if err != nil {
			return err
		}
		return guard.Close()
	}
	corrected := method.Specs{"/vendor.v1.Shop/Buy": {KeyField: "request_id"}}
	if err := start(corrected, 3); err != nil {
		t.Error(err)
	}
	for says, err := range map[string]error{"no_such_field": start(nil, 3), "Buy costs 3": start(corrected, 2)} {
		if err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want an error that says %q", err, says)
		}
	}
	if _, err := concurrency.New(concurrency.Config{Adaptive: true}); err != nil {
		t.Errorf("the concurrency limit alone, which reads no key field: %v", err)
	}
}

func TestPoolAndPriorityComeFromTheProtoUnlessGoOverridesThem(t *testing.T) {
	const buy = "/vendor.v1.Shop/Buy"
	for want, spec := range map[string]method.Spec{
		"till low":    {},
		"stock low":   {Pool: " stock "},
		"till normal": {Priority: method.PriorityNormal},
	} {
		seen := &observetest.Recorder{}
		limit, err := concurrency.New(concurrency.Config{Adaptive: true, Methods: method.Specs{buy: spec}, Observer: seen})
		if err != nil {
			t.Fatal(err)
		}
		_, err = limit.UnaryServerInterceptor()(t.Context(), nil, &grpc.UnaryServerInfo{FullMethod: buy},
			func(context.Context, any) (any, error) { return nil, nil })
		limit.Close()
		if got := seen.Events(observe.Admitted); err != nil || len(got) != 1 || got[0].Pool+" "+got[0].Priority != want {
			t.Errorf("with %+v: got %v and %v, want %s", spec, got, err, want)
		}
	}
}
