// Package faultstore puts faults between an interceptor under test and a real memory store.
package faultstore

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/grpcguard/grpcguard/dedupe"
)

// ErrDown is the injected failure. Like a driver's, its text is not for clients.
var ErrDown = errors.New("dial records.internal: connection refused")

// Store is one server's link to a store.
type Store struct {
	dedupe.Store
	// Down fails each write before it reaches the store.
	Down atomic.Bool
	// LoseClaimReplies fails each claim after the store has made it.
	LoseClaimReplies atomic.Bool
	// Writes counts the writes that were tried.
	Writes atomic.Int64
}

// New returns a link to a new memory store, which closes at the end of the test.
func New(t testing.TB, cfg dedupe.MemoryConfig) *Store {
	t.Helper()
	memory, err := dedupe.NewMemoryStore(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = memory.Close() })
	return &Store{Store: memory}
}

// Replica returns another link to the same records, with faults of its own.
func (s *Store) Replica() *Store { return &Store{Store: s.Store} }

func (s *Store) write(step func() error) error {
	s.Writes.Add(1)
	if s.Down.Load() {
		return ErrDown
	}
	return step()
}

// Claim implements dedupe.Store.
func (s *Store) Claim(ctx context.Context, claim dedupe.Claim) (record dedupe.Record, err error) {
	err = s.write(func() (err error) {
		record, err = s.Store.Claim(ctx, claim)
		return err
	})
	if s.LoseClaimReplies.Load() {
		return dedupe.Record{}, ErrDown
	}
	return record, err
}

// Renew implements dedupe.Store.
func (s *Store) Renew(ctx context.Context, lease dedupe.Lease) error {
	return s.write(func() error { return s.Store.Renew(ctx, lease) })
}

// Complete implements dedupe.Store.
func (s *Store) Complete(ctx context.Context, lease dedupe.Lease, outcome []byte) error {
	return s.write(func() error { return s.Store.Complete(ctx, lease, outcome) })
}

// Release implements dedupe.Store.
func (s *Store) Release(ctx context.Context, lease dedupe.Lease) error {
	return s.write(func() error { return s.Store.Release(ctx, lease) })
}
