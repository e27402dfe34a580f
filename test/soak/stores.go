//go:build unix

package main

import "github.com/grpcguard/grpcguard/internal/testkit/testserver"

type storeKind struct {
	name  string
	start func() (*storeServer, error) // Nil for a store that lives inside the replicas.
}

// storeServer is a store that runs as a process of its own.
type storeServer struct {
	*testserver.Process
	url   string
	crash func()
}

var durableStores = []storeKind{{name: "sqlite"}, {"redis", startRedis}, {"postgres", startPostgres}}

func startRedis() (*storeServer, error) {
	// With everysec, Redis may answer before it has written, and promises nothing of a crash.
	redis, err := testserver.StartRedisWith("--appendfsync", "always")
	if err != nil {
		return nil, err
	}
	return &storeServer{redis.Process, redis.URL(), redis.Crash}, nil
}

func startPostgres() (*storeServer, error) {
	postgres, err := testserver.StartPostgres()
	if err != nil {
		return nil, err
	}
	return &storeServer{postgres.Process, postgres.URL("postgres"), postgres.Crash}, nil
}
