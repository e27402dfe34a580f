package ratelimit_test

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/status"

	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/interceptors"
	"github.com/grpcguard/grpcguard/interceptors/ratelimit"
	"github.com/grpcguard/grpcguard/internal/refusal"
	"github.com/grpcguard/grpcguard/internal/testkit/grpctest"
	"github.com/grpcguard/grpcguard/internal/testkit/testserver"
	"github.com/grpcguard/grpcguard/limiter"
	"github.com/grpcguard/grpcguard/limiter/redislimit"
)

func TestReplicasShareALimitAndCanFailClosed(t *testing.T) {
	redis := testserver.For(t, testserver.StartRedis)
	client, err := redis.Client()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	store := testserver.For(t, func() (*redislimit.Store, error) {
		return redislimit.New(client, redislimit.Config{FailClosed: true, Timeout: time.Minute, Logger: slog.New(slog.DiscardHandler)})
	})
	limit := limiter.Limit{Rate: 0.001, Burst: 1}
	guard := testserver.For(t, func() (*interceptors.Server, error) {
		return interceptors.NewServer(dedupe.NoRetention{}, account, interceptors.ServerConfig{PerCaller: limit, LimitStore: store})
	})
	preset := grpctest.Start(t, grpctest.Service{}, guard.Options()...).Conn()
	alone := serve(t, ratelimit.Config{PerCaller: limit, Store: store})

	if _, err := call(t, preset, "alice", read); err != nil {
		t.Fatal(err)
	}
	trailer, err := call(t, alone, "alice", read)
	grpctest.WantHint(t, err, trailer, refusal.RateLimited)

	redis.Crash()
	trailer, err = call(t, alone, "bob", read)
	grpctest.WantHint(t, err, trailer, refusal.StoreUnavailable)
	if message := status.Convert(err).Message(); !strings.HasPrefix(message, "the server cannot check") || !strings.HasSuffix(message, "the delay given") {
		t.Errorf("the client was told %q", message)
	}
}
