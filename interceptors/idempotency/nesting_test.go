package idempotency_test

import (
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/interceptors/internal/fingerprint"
	"github.com/grpcguard/grpcguard/internal/refusal"
)

func nested(depth int) *message {
	m := &message{}
	for range depth - 1 {
		m = &message{Child: m}
	}
	return m
}

func insideAny(t *testing.T, depth int, m *message) *message {
	for range depth {
		packed, err := anypb.New(m)
		if err != nil {
			t.Fatal(err)
		}
		m = &message{Any: packed}
	}
	return m
}

func TestDeepNestingIsRefusedBeforeTheStore(t *testing.T) {
	for name, body := range map[string]*message{
		"one message too deep":           nested(fingerprint.MaxDepth + 1),
		"the deepest that gRPC decodes":  nested(protowire.DefaultRecursionLimit),
		"that, inside an Any":            insideAny(t, 1, nested(protowire.DefaultRecursionLimit)),
		"one Any too deep":               insideAny(t, fingerprint.MaxAnyDepth+1, &message{Number: 1}),
		"two thousand Any, each in turn": insideAny(t, 2000, &message{}),
	} {
		scene(t, name, func(t *testing.T) {
			r := start(t, &rig{})
			got := r.call(order.with(body))
			got.wantRefusal(refusal.KeyInvalid)
			got.wantTook(0)
			r.wantState(dedupe.StateAbsent)
			r.call(order.with(nested(fingerprint.MaxDepth))).wantFresh(1)
		})
	}
	scene(t, "deeper than gRPC decodes", func(t *testing.T) {
		r := start(t, &rig{})
		r.call(order.with(nested(protowire.DefaultRecursionLimit + 1))).wantCode(codes.Internal)
		r.wantRuns(0)
	})
}
