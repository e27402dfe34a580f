package retry_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/google/uuid"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/grpcguard/grpcguard/interceptors/retry"
	"github.com/grpcguard/grpcguard/internal/testkit/grpctest/testpb"
	"github.com/grpcguard/grpcguard/internal/wire"
)

func TestEachCallGetsItsOwnKeyAndKeepsIt(t *testing.T) {
	for _, name := range []string{testpb.Test_Required_FullMethodName, testpb.Test_Field_FullMethodName} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := play(t, fail(codes.Unavailable))
				conn := s.Conn(newInterceptor(t, retry.Config{}).DialOptions()...)
				md, req := metadata.Pairs("tenant", "a"), &message{Text: "hello"}
				ctx := metadata.NewOutgoingContext(t.Context(), md)
				for range 2 {
					if err := conn.Invoke(ctx, name, req, &message{}); err != nil {
						t.Fatal(err)
					}
				}

				var keys []string
				for _, a := range s.attempts() {
					key := strings.Join(a.md[wire.KeyHeader], ",")
					if id, err := uuid.Parse(key); err != nil || id.Version() != 4 {
						t.Errorf("the key %q is not one UUID4", key)
					}
					if inField := a.req.GetRequestId() == key; inField != (name == testpb.Test_Field_FullMethodName) {
						t.Errorf("the key is %q and request_id is %q", key, a.req.GetRequestId())
					}
					if a.req.GetText() != "hello" || len(a.md["tenant"]) != 1 {
						t.Errorf("the server got %v with %v", a.req, a.md)
					}
					keys = append(keys, key)
				}
				if len(keys) != 3 || keys[0] != keys[1] || keys[1] == keys[2] {
					t.Errorf("got keys %q, want one twice and then another", keys)
				}
				if len(md) != 1 || req.GetRequestId() != "" {
					t.Errorf("the caller's values changed: %v, %v", md, req)
				}
			})
		})
	}
}

// keySources is every place where a call can find a key.
type keySources struct {
	method                     string
	incoming, outgoing, option []string
	field                      string
}

func (k keySources) call(t *testing.T, s *script) error {
	ctx := metadata.NewIncomingContext(t.Context(), metadata.MD{wire.KeyHeader: k.incoming})
	ctx = metadata.NewOutgoingContext(ctx, metadata.MD{wire.KeyHeader: k.outgoing})
	var opts []grpc.CallOption
	for _, key := range k.option {
		opts = append(opts, retry.WithKey(key))
	}
	conn := s.Conn(newInterceptor(t, retry.Config{}).DialOptions()...)
	return conn.Invoke(ctx, "/guardtest.v1.Test/"+k.method, &message{RequestId: k.field}, &message{}, opts...)
}

var k1, other = []string{"k1"}, []string{"other"}

func TestEveryAttemptCarriesTheGivenKeyOnce(t *testing.T) {
	for name, sources := range map[string]keySources{
		"in the metadata":              {method: "Required", outgoing: k1},
		"twice in the metadata":        {method: "Required", outgoing: []string{"k1", "k1"}},
		"on an undeclared method":      {method: "Undeclared", outgoing: k1},
		"unlike the incoming key":      {method: "Undeclared", incoming: other, outgoing: k1},
		"as an option":                 {method: "Field", option: k1},
		"an option over the metadata":  {method: "Required", outgoing: other, option: k1},
		"the incoming key, on purpose": {method: "Undeclared", incoming: k1, outgoing: k1, option: k1},
		"in the field":                 {method: "Field", field: "k1"},
		"in the field and metadata":    {method: "Field", field: "k1", outgoing: k1},
		"a field over a forwarded key": {method: "Field", field: "k1", incoming: other, outgoing: other},
		"forwarded to a keyed method":  {method: "Required", incoming: k1, outgoing: k1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := play(t, fail(codes.Unavailable), fail(codes.Unavailable), fail(codes.NotFound))
				if e := failure(t, sources.call(t, s)); e.Key != "k1" || e.Attempts != 3 {
					t.Errorf("got %v, want 3 attempts with k1", e)
				}
				for _, a := range s.attempts() {
					if !slices.Equal(a.md[wire.KeyHeader], k1) || sources.method == "Field" && a.req.GetRequestId() != "k1" {
						t.Errorf("the server got %q and %v", a.md[wire.KeyHeader], a.req)
					}
				}
			})
		})
	}
}

func TestForwardedKeyDoesNotMakeAMethodKeyed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := play(t, fail(codes.Unavailable))
		e := failure(t, keySources{method: "Undeclared", incoming: k1, outgoing: k1}.call(t, s))
		if sent := s.attempts()[0].md[wire.KeyHeader]; e.Attempts != 1 || e.Key != "" || !slices.Equal(sent, k1) {
			t.Errorf("got %v, and the server got %q", e, sent)
		}
	})
}

func TestBadKeyIsRefusedBeforeAnythingIsSent(t *testing.T) {
	for cause, sources := range map[string]keySources{
		"is empty":           {method: "Required", option: []string{""}},
		"256 bytes":          {method: "Required", option: []string{strings.Repeat("k", 256)}},
		"printable ASCII":    {method: "Field", field: "clé"},
		"more than one":      {method: "Required", outgoing: []string{"k1", "k2"}},
		"request_id differs": {method: "Field", field: "k1", outgoing: other},
	} {
		t.Run(cause, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := play(t)
				e := failure(t, sources.call(t, s))
				if status.Code(e) != codes.InvalidArgument || e.Reason != "KEY_INVALID" || !strings.Contains(e.Error(), cause) || e.MayHaveRun || len(s.attempts()) != 0 {
					t.Errorf("got %v, after %d attempts", e, len(s.attempts()))
				}
			})
		})
	}
}

func TestKeyHeaderIsConfigurable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := play(t)
		if _, err := s.client(t, retry.Config{KeyHeader: "X-Request-Key"}).Required(t.Context(), &message{}, retry.WithKey("k1")); err != nil {
			t.Fatal(err)
		}
		if md := s.attempts()[0].md; !slices.Equal(md["x-request-key"], k1) || md[wire.KeyHeader] != nil {
			t.Errorf("the server got %q", map[string][]string(md))
		}
	})
}

func TestKeyFieldOfAnUnusualRequest(t *testing.T) {
	intercept := newInterceptor(t, retry.Config{}).UnaryClientInterceptor()
	for _, req := range []any{(*message)(nil), []byte("a proxy's frame"), status.New(codes.OK, "").Proto()} {
		var sent []string
		err := intercept(t.Context(), testpb.Test_Field_FullMethodName, req, nil, nil,
			func(ctx context.Context, _ string, _, _ any, _ *grpc.ClientConn, _ ...grpc.CallOption) error {
				sent = metadata.ValueFromOutgoingContext(ctx, wire.KeyHeader)
				return nil
			})
		if err != nil || len(sent) != 1 {
			t.Errorf("%T: got %v with keys %q", req, err, sent)
		}
	}
}
