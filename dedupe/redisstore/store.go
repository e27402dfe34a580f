package redisstore

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"

	"github.com/redis/rueidis"

	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/dedupe/internal/batchstore"
	"github.com/grpcguard/grpcguard/internal/redisscript"
)

// Config tunes a Store. The zero value is safe.
type Config struct {
	// Prefix begins the name of every key. Replicas must agree on it, and services that
	// share a server should not. The default is "grpcguard:record:".
	Prefix string
	// AcceptRecordLoss lets Open accept a server that may evict records, that would lose them
	// all in a restart, or that will not tell. A key whose record is lost runs again.
	AcceptRecordLoss bool
}

// Store is a dedupe.Store in Redis. It is safe for concurrent use.
type Store struct {
	*steps
	client     rueidis.Client
	prefix     string
	closeSteps func()
}

type steps = batchstore.Steps

var _ dedupe.Store = (*Store)(nil)

// Open checks that each primary behind client keeps its records, and returns a store there.
// The client stays the caller's: close it after the store.
func Open(ctx context.Context, client rueidis.Client, cfg Config) (*Store, error) {
	if client == nil {
		return nil, errors.New("redisstore: the client is nil")
	}
	s := &Store{client: client, prefix: cmp.Or(cfg.Prefix, "grpcguard:record:")}
	if err := redisscript.CheckPrefix(s.prefix); err != nil {
		return nil, fmt.Errorf("redisstore: %w", err)
	}
	if !cfg.AcceptRecordLoss {
		if err := checkServers(ctx, client); err != nil {
			return nil, fmt.Errorf("redisstore: %w", err)
		}
	}
	s.steps, s.closeSteps = batchstore.New(batchstore.Config{Flush: s.send, Lanes: redisscript.Lanes(client)})
	if _, err := s.Get(ctx, dedupe.ID{}); err != nil {
		return nil, fmt.Errorf("redisstore: the server must run Lua scripts, as Redis 7.0 does: %w", err)
	}
	return s, nil
}

// Close waits for the steps in progress. It always returns nil.
func (s *Store) Close() error {
	s.closeSteps()
	return nil
}

// name spells an id without braces, which would choose a cluster slot.
func (s *Store) name(id *dedupe.ID) string {
	var buf [96]byte
	return string(base64.RawURLEncoding.AppendEncode(append(buf[:0], s.prefix...), id[:]))
}
