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
	// Prefix begins the name of every key. The replicas of a service must use the same one,
	// and services that share a server should each have their own. The default is "grpcguard:record:".
	Prefix string
	// AcceptRecordLoss lets Open accept a server that may evict records, that would lose them
	// all in a restart, or that does not answer INFO. A key whose record is lost runs again.
	AcceptRecordLoss bool
}

// Store is a dedupe.Store in Redis. It is safe for concurrent use.
type Store struct {
	steps      *batchstore.Steps
	client     rueidis.Client
	prefix     string
	closeSteps func()
}

var _ dedupe.Store = (*Store)(nil)

// Open returns a store that uses client. Unless cfg.AcceptRecordLoss is set, it refuses a primary
// that may evict keys, or that has neither AOF nor a replica. It checks that only once.
// The store does not close client: close it after the store.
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

// Claim creates a running record or takes over an unknown one, as [dedupe.Store] describes, and
// returns the record as it then stands. It returns dedupe.ErrStoreFull for a new key when the server
// is at maxmemory. The other steps still work then.
func (s *Store) Claim(ctx context.Context, claim dedupe.Claim) (dedupe.Record, error) {
	return s.steps.Claim(ctx, claim)
}

// Renew makes the lease end lease.Duration from now.
// It returns dedupe.ErrNotOwner unless lease.Owner holds the record.
func (s *Store) Renew(ctx context.Context, lease dedupe.Lease) error {
	return s.steps.Renew(ctx, lease)
}

// Complete makes the record done, and keeps its outcome for lease.TTL.
// It returns dedupe.ErrNotOwner unless lease.Owner holds the record.
func (s *Store) Complete(ctx context.Context, lease dedupe.Lease, outcome []byte) error {
	return s.steps.Complete(ctx, lease, outcome)
}

// Release deletes an unfinished record, which frees its key.
// It returns dedupe.ErrNotOwner unless lease.Owner holds the record.
func (s *Store) Release(ctx context.Context, lease dedupe.Lease) error {
	return s.steps.Release(ctx, lease)
}

// Get returns the record, or the zero Record if there is none.
func (s *Store) Get(ctx context.Context, id dedupe.ID) (dedupe.Record, error) {
	return s.steps.Get(ctx, id)
}

// Forget deletes the record, if any, whatever its state and owner.
func (s *Store) Forget(ctx context.Context, id dedupe.ID) error {
	return s.steps.Forget(ctx, id)
}

// name returns the Redis key of a record. The ID is in base64, because its raw bytes could
// hold braces, which Redis would read as a hash tag that chooses the cluster slot.
func (s *Store) name(id *dedupe.ID) string {
	var buf [96]byte
	return string(base64.RawURLEncoding.AppendEncode(append(buf[:0], s.prefix...), id[:]))
}
