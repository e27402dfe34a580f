package ratelimit_test

import (
	"context"
	"errors"
	"math"
	"net"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	middleware "github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/ratelimit"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/realip"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/grpcguard/grpcguard/interceptors/method"
	"github.com/grpcguard/grpcguard/interceptors/ratelimit"
	"github.com/grpcguard/grpcguard/internal/refusal"
	"github.com/grpcguard/grpcguard/internal/testkit/grpctest"
	"github.com/grpcguard/grpcguard/internal/testkit/grpctest/testpb"
	"github.com/grpcguard/grpcguard/internal/wire"
	"github.com/grpcguard/grpcguard/limiter"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	read   = testpb.Test_Read_FullMethodName
	write  = testpb.Test_Undeclared_FullMethodName
	costly = testpb.Test_Costly_FullMethodName
)

func perSecond(burst int) limiter.Limit { return limiter.Limit{Rate: 1, Burst: burst} }

func account(ctx context.Context) (string, error) {
	if names := metadata.ValueFromIncomingContext(ctx, "account"); len(names) > 0 {
		return names[0], nil
	}
	return "ignored", errors.New("no account")
}

func newInterceptor(t *testing.T, cfg ratelimit.Config) *ratelimit.Interceptor {
	t.Helper()
	i, err := ratelimit.New(account, cfg)
	if err != nil {
		t.Fatal(err)
	}
	return i
}

func serve(t *testing.T, cfg ratelimit.Config) *grpc.ClientConn {
	t.Helper()
	i := newInterceptor(t, cfg)
	return grpctest.Start(t, grpctest.Service{},
		grpc.UnaryInterceptor(i.UnaryServerInterceptor()), grpc.StreamInterceptor(i.StreamServerInterceptor())).Conn()
}

func call(t *testing.T, conn *grpc.ClientConn, name, fullMethod string) (trailer metadata.MD, err error) {
	t.Helper()
	var header metadata.MD
	ctx := metadata.AppendToOutgoingContext(t.Context(), "account", name)
	err = conn.Invoke(ctx, fullMethod, &grpctest.Message{}, &grpctest.Message{}, grpc.Header(&header), grpc.Trailer(&trailer))
	if err != nil && len(header) > 0 {
		t.Errorf("a refusal has the header %v", header)
	}
	return trailer, err
}

// admitted calls until it is refused, up to 100 times.
func admitted(t *testing.T, conn *grpc.ClientConn, name, fullMethod string) int {
	t.Helper()
	for n := range 100 {
		if trailer, err := call(t, conn, name, fullMethod); err != nil {
			grpctest.WantHint(t, err, trailer, refusal.RateLimited)
			return n
		}
	}
	return 100
}

func TestRulesAndCosts(t *testing.T) {
	type step struct {
		name, method string
		want         int
	}
	for name, tc := range map[string]struct {
		cfg   ratelimit.Config
		steps []step
	}{
		"zero config": {ratelimit.Config{}, []step{{"a", read, 100}}},
		"per caller":  {ratelimit.Config{PerCaller: perSecond(5)}, []step{{"a", read, 5}, {"a", write, 0}, {"b", read, 5}}},
		"and overall": {ratelimit.Config{PerCaller: perSecond(5), Overall: perSecond(7)}, []step{{"a", read, 5}, {"b", read, 2}}},
		"mixed costs": {ratelimit.Config{Overall: perSecond(8), Methods: method.Specs{costly: {Cost: 3}}}, []step{{"a", costly, 2}, {"a", read, 2}}},
		"Go cost":     {ratelimit.Config{Overall: perSecond(8), Methods: method.Specs{read: {Cost: 4}}}, []step{{"a", read, 2}}},
		"per method": {
			ratelimit.Config{Rules: []limiter.Rule{{Name: "m", Scope: limiter.PerMethod, Limit: perSecond(2)}}},
			[]step{{"a", read, 2}, {"b", read, 0}, {"a", write, 2}},
		},
		"one method, loosely spelt": {
			ratelimit.Config{Rules: []limiter.Rule{{Name: "w", Scope: limiter.PerCallerAndMethod, Limit: perSecond(2), Methods: []string{" " + write[1:]}}}},
			[]step{{"a", write, 2}, {"b", write, 2}, {"a", read, 100}},
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			conn := serve(t, tc.cfg)
			for _, s := range tc.steps {
				if got := admitted(t, conn, s.name, s.method); got != s.want {
					t.Errorf("%s: %s got %d calls of %s, want %d", name, s.name, got, s.method, s.want)
				}
			}
		})
	}
}

func TestRefusalsCarryStaggeredHints(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn := serve(t, ratelimit.Config{PerCaller: limiter.Limit{Rate: 3, Burst: 2}})
		admitted(t, conn, "a", read)
		for _, want := range []time.Duration{667 * time.Millisecond, time.Second, 1334 * time.Millisecond} {
			trailer, err := call(t, conn, "a", read)
			if got := grpctest.WantHint(t, err, trailer, refusal.RateLimited); got != want || !strings.Contains(err.Error(), "PerCaller") {
				t.Errorf("got %v with the hint %v, want the rule's name and %v", err, got, want)
			}
		}
	})
}

func TestABurstBelowACostIsAnError(t *testing.T) {
	costs := method.Specs{costly: {Cost: 6}, write: {Cost: 2}}
	tierOf := func(context.Context, string) string { return "free" }
	rule := func(r limiter.Rule) ratelimit.Limits {
		r.Name, r.Scope = "r", limiter.PerCaller
		return ratelimit.Limits{Rules: []limiter.Rule{r}}
	}
	for says, limits := range map[string]ratelimit.Limits{
		`"Overall": Limit.Burst is 5, but ` + costly: {Overall: perSecond(5)},
		`"r": Limit.Burst is 1, but ` + write:        rule(limiter.Rule{Limit: perSecond(1), Methods: []string{read, write}}),
		`"r": Tiers["free"].Burst is 5`:              rule(limiter.Rule{Limit: perSecond(6), Tiers: map[string]limiter.Limit{"free": perSecond(5)}}),
	} {
		_, atStart := ratelimit.New(account, ratelimit.Config{Methods: costs, TierOf: tierOf, Overall: limits.Overall, Rules: limits.Rules})
		i := newInterceptor(t, ratelimit.Config{Methods: costs, TierOf: tierOf, Rules: rule(limiter.Rule{Limit: perSecond(2), Methods: []string{write}}).Rules})
		for _, err := range []error{atStart, i.ReplaceLimits(limits)} {
			if err == nil || !strings.Contains(err.Error(), says) {
				t.Errorf("got %v, want an error that says %s", err, says)
			}
		}
		if got := offer(t, i, "a", write, 5); got != 1 {
			t.Errorf("the old rule admits %d calls, want 1", got)
		}
	}
}

func TestStreamPaysWhenItOpens(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn := serve(t, ratelimit.Config{Overall: perSecond(3)})
		open := func() (metadata.MD, error) {
			stream, err := testpb.NewTestClient(conn).ReadStream(t.Context(), &grpctest.Message{})
			if err != nil {
				t.Fatal(err)
			}
			if _, err = stream.Recv(); err != nil {
				return stream.Trailer(), err
			}
			return nil, nil
		}
		if _, err := open(); err != nil {
			t.Fatal(err)
		}
		if n := admitted(t, conn, "a", read); n != 2 {
			t.Errorf("%d tokens were left, want 2", n)
		}
		trailer, err := open()
		grpctest.WantHint(t, err, trailer, refusal.RateLimited)
	})
}

func TestHealthIsExemptUnlessAsked(t *testing.T) {
	for limited, want := range map[bool]int{false: 100, true: 2} {
		synctest.Test(t, func(t *testing.T) {
			conn := serve(t, ratelimit.Config{Overall: perSecond(2), LimitInfrastructure: limited})
			if got := admitted(t, conn, "a", grpc_health_v1.Health_Check_FullMethodName); got != want {
				t.Errorf("admitted %d health checks, want %d", got, want)
			}
		})
	}
}

func TestUnnamedCallersAreLimitedByAddress(t *testing.T) {
	tcp := func(addr string) net.Addr { return net.TCPAddrFromAddrPort(netip.MustParseAddrPort(addr)) }
	limit := newInterceptor(t, ratelimit.Config{PerCaller: limiter.Limit{Rate: 1.0 / 86400, Burst: 1}}).UnaryServerInterceptor()
	trustProxy := realip.UnaryServerInterceptor([]netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}, []string{realip.XRealIp})
	info := &grpc.UnaryServerInfo{FullMethod: read}

	for _, tc := range []struct {
		from  net.Addr
		md    metadata.MD
		fresh bool
	}{
		{tcp("[::ffff:192.0.2.1]:1"), nil, true},
		{tcp("[::ffff:192.0.2.2]:1"), nil, true},
		{tcp("192.0.2.1:2"), nil, false},
		{&net.UDPAddr{IP: net.IPv4(192, 0, 2, 2), Port: 9}, nil, false},
		{tcp("192.0.2.1:2"), metadata.Pairs("account", ""), false},
		{tcp("192.0.2.1:2"), metadata.Pairs("account", "192.0.2.1"), true},
		{tcp("[2001:db8::1]:1"), nil, true},
		{tcp("[2001:db8::ffff:2%eth0]:1"), nil, false},
		{tcp("[2001:db8:0:1::1]:1"), nil, true},
		{tcp("10.0.0.1:1"), metadata.Pairs(realip.XRealIp, "198.51.100.1"), true},
		{tcp("10.0.0.1:1"), metadata.Pairs(realip.XRealIp, "198.51.100.2"), true},
		{tcp("10.0.0.2:1"), metadata.Pairs(realip.XRealIp, "::ffff:198.51.100.1"), false},
		{tcp("192.0.2.1:1"), metadata.Pairs(realip.XRealIp, "198.51.100.3"), false},
		{&net.UnixAddr{Name: "a"}, nil, true},
		{&net.UnixAddr{Name: "b"}, nil, false},
	} {
		ctx := metadata.NewIncomingContext(peer.NewContext(t.Context(), &peer.Peer{Addr: tc.from}), tc.md)
		_, err := trustProxy(ctx, nil, info, func(ctx context.Context, req any) (any, error) {
			return limit(ctx, req, info, func(context.Context, any) (any, error) { return nil, nil })
		})
		if (err == nil) != tc.fresh {
			t.Errorf("from %v with %v: got %v", tc.from, map[string][]string(tc.md), err)
		}
	}
}

func TestBadConfigNamesItsField(t *testing.T) {
	on := func(name string) []limiter.Rule {
		return []limiter.Rule{{Name: "r", Scope: limiter.Overall, Limit: perSecond(1), Methods: []string{name}}}
	}
	for want, cfg := range map[string]ratelimit.Config{
		"PerCaller: Limit.Burst":     {PerCaller: limiter.Limit{Rate: 10}},
		"PerCaller: Limit.Rate":      {PerCaller: limiter.Limit{Burst: 10}},
		"Overall: Limit.Rate":        {Overall: limiter.Limit{Rate: math.NaN()}},
		`Rules[0] ("r"): Limit.Rate`: {Rules: []limiter.Rule{{Name: "r", Scope: limiter.Overall}}},
		"Rules[0].Methods":           {Rules: on("/no.Such/Method")},
		"LimitInfrastructure":        {Rules: on(grpc_health_v1.Health_Check_FullMethodName)},
		"Cost":                       {Methods: method.Specs{read: {Cost: -3}}},
		"MaxKeys":                    {Overall: perSecond(1), MaxKeys: -1},
	} {
		if _, err := ratelimit.New(account, cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
	if _, err := ratelimit.New(nil, ratelimit.Config{}); err == nil {
		t.Error("a nil caller function was accepted")
	}
}

func TestMiddlewareLimiterKeepsThePushback(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bucket, err := limiter.NewBucket(perSecond(2))
		if err != nil {
			t.Fatal(err)
		}
		conn := grpctest.Start(t, grpctest.Service{},
			grpc.UnaryInterceptor(middleware.UnaryServerInterceptor(ratelimit.MiddlewareLimiter(bucket)))).Conn()
		for _, want := range []struct {
			code     codes.Code
			pushback string
		}{{codes.OK, ""}, {codes.OK, ""}, {codes.ResourceExhausted, "1000"}, {codes.ResourceExhausted, "2000"}} {
			trailer, err := call(t, conn, "a", read)
			if got := strings.Join(trailer[wire.PushbackTrailer], ","); status.Code(err) != want.code || got != want.pushback {
				t.Errorf("got %v with the pushback %q, want %+v", err, got, want)
			}
		}
	})
}
