package redisstore_test

import (
	"testing"

	"github.com/grpcguard/grpcguard/dedupe/internal/storetest"
	"github.com/grpcguard/grpcguard/dedupe/redisstore"
	"github.com/grpcguard/grpcguard/internal/testkit/testserver"
)

func TestHistoriesAreLinearizable(t *testing.T) {
	t.Parallel()
	for name, s := range map[string]server{"one server": start(t), "cluster": testserver.For(t, testserver.StartCluster)} {
		t.Run(name, func(t *testing.T) {
			var cfg redisstore.Config
			must(t, storetest.CheckLinearizable(t.Context(), open(t, s, cfg), open(t, s, cfg), open(t, s, cfg)))
		})
	}
}
