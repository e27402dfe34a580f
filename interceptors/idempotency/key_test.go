package idempotency_test

import (
	"strings"
	"testing"
	"testing/synctest"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/grpcguard/grpcguard/interceptors/idempotency"
	"github.com/grpcguard/grpcguard/interceptors/internal/fingerprint"
	"github.com/grpcguard/grpcguard/interceptors/method"
	"github.com/grpcguard/grpcguard/internal/refusal"
	"github.com/grpcguard/grpcguard/internal/testkit/grpctest/testpb"
)

func inField(id string) request { return request{method: field, body: &message{RequestId: id}} }

func TestBadKeyIsRefusedBeforeTheStore(t *testing.T) {
	deep := &message{}
	for range fingerprint.MaxDepth {
		deep = &message{Child: deep}
	}
	for name, test := range map[string]struct {
		request
		reason refusal.Reason
		says   string
	}{
		"no header":        {request{}, refusal.KeyMissing, "idempotency-key header"},
		"no field":         {inField(""), refusal.KeyMissing, "request_id field"},
		"empty":            {request{header: key("")}, refusal.KeyInvalid, "empty"},
		"too long":         {request{header: key(strings.Repeat("k", 256))}, refusal.KeyInvalid, "256 bytes"},
		"two keys":         {request{header: key("a", "b")}, refusal.KeyInvalid, "more than one"},
		"not ASCII":        {inField("secret-é"), refusal.KeyInvalid, "byte 8"},
		"newline":          {inField("a\nb"), refusal.KeyInvalid, "byte 2"},
		"field and header": {request{method: field, header: key("a"), body: &message{RequestId: "b"}}, refusal.KeyInvalid, "more than one"},
		"optional":         {request{method: testpb.Test_Optional_FullMethodName, header: key("")}, refusal.KeyInvalid, "empty"},
		"too deep":         {order.with(deep), refusal.KeyInvalid, "nests more than"},
		"a space after":    {request{header: key("order-2 ")}, refusal.KeyInvalid, "space"},
		"a space before":   {inField(" order-2"), refusal.KeyInvalid, "space"},
	} {
		scene(t, name, func(t *testing.T) {
			r := start(t, &rig{})
			got := r.call(test.request)
			got.wantRefusal(test.reason)
			if text := status.Convert(got.err).Message(); !strings.Contains(text, test.says) {
				t.Errorf("%q does not say %q", text, test.says)
			}
			if r.wantRuns(0); r.store.Writes.Load() != 0 {
				t.Error("the refusal cost a store write")
			}
		})
	}
}

func TestWhatCountsAsTheSameCall(t *testing.T) {
	longest := request{header: key(strings.Repeat("~", 255))}
	undeclared := request{method: testpb.Test_Undeclared_FullMethodName, header: order.header}
	idempotent := request{method: testpb.Test_Idempotent_FullMethodName, header: order.header}
	custom := request{header: metadata.Pairs("x-request-id", "a")}
	for name, test := range map[string]struct {
		cfg           idempotency.Config
		first, second request
		same          bool
	}{
		"the longest key":      {first: longest, second: longest, same: true},
		"one key sent twice":   {first: order, second: request{header: key("order-1", "order-1")}, same: true},
		"field, then header":   {first: inField("a"), second: request{method: field, header: key("a")}, same: true},
		"field, then both":     {first: inField("a"), second: request{method: field, header: key("a"), body: &message{RequestId: "a"}}, same: true},
		"an undeclared method": {first: undeclared, second: undeclared, same: true},
		"an idempotent method": {first: idempotent, second: idempotent, same: true},
		"a custom header":      {cfg: idempotency.Config{KeyHeader: " X-Request-ID"}, first: custom, second: custom, same: true},
		"an ignored field": {
			cfg:   idempotency.Config{Methods: method.Specs{required: {IgnoreFields: []string{"text"}}}},
			first: order.with(&message{Text: "09:00"}), second: order.with(&message{Text: "09:01"}), same: true,
		},
		"another case":    {first: order, second: request{header: key("ORDER-1")}},
		"a space":         {first: inField("a b"), second: inField("a  b")},
		"another method":  {first: order, second: undeclared},
		"another account": {first: order, second: request{account: "bob", header: order.header}},
	} {
		scene(t, name, func(t *testing.T) {
			r := start(t, &rig{cfg: test.cfg})
			r.call(test.first).wantFresh(1)
			if test.same {
				r.call(test.second).wantReplay(1)
				return
			}
			r.call(test.second).wantFresh(2)
			r.call(test.first).wantReplay(1)
			r.call(test.second).wantReplay(2)
		})
	}
}

func TestCustomHeaderReplacesTheDefault(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got := start(t, &rig{cfg: idempotency.Config{KeyHeader: "x-request-id"}}).call(order)
		if got.wantRefusal(refusal.KeyMissing); !strings.Contains(got.err.Error(), "x-request-id") {
			t.Errorf("%v does not name the header", got.err)
		}
	})
}

func TestCallsThatAreNotDeduplicated(t *testing.T) {
	for name, q := range map[string]request{
		"optional, with no key":   {method: testpb.Test_Optional_FullMethodName},
		"undeclared, with no key": {method: testpb.Test_Undeclared_FullMethodName, account: "nameless"},
		"a read with a key":       {method: testpb.Test_Read_FullMethodName, header: order.header},
	} {
		scene(t, name, func(t *testing.T) {
			r := start(t, &rig{})
			r.call(q).wantFresh(1)
			r.call(q).wantFresh(2)
			if writes := r.store.Writes.Load(); writes != 0 {
				t.Errorf("%d store writes, want none", writes)
			}
		})
	}
}

func TestKeyedCallNeedsANamedCaller(t *testing.T) {
	for _, account := range []string{"nameless", "expired"} {
		scene(t, account, func(t *testing.T) {
			r := start(t, &rig{})
			got := r.call(request{account: account, header: order.header})
			if got.wantCode(codes.Unauthenticated); strings.Contains(got.err.Error(), "secret") {
				t.Errorf("%v holds the caller function's error", got.err)
			}
			r.wantRuns(0)
		})
	}
}
