package dedupe

import (
	"context"
	"errors"
	"time"

	"github.com/grpcguard/grpcguard/observe"
)

// timedStore limits each step of the protocol to Config.StoreTimeout, and tells the Observer how it went.
type timedStore struct {
	Store
	timeout  time.Duration
	observer observe.Observer
}

// timed leaves the time limit out for the memory store, which never waits.
// A timer for each of its steps would cost about 13% of an empty RPC.
func timed(store Store, cfg Config) Store {
	switch _, inMemory := store.(*MemoryStore); {
	case !inMemory:
		return &timedStore{store, cfg.StoreTimeout, cfg.Observer}
	case cfg.Observer != nil:
		return &timedStore{store, 0, cfg.Observer}
	}
	return store
}

func (s *timedStore) do(ctx context.Context, name string, step func(context.Context) error) error {
	start := time.Now()
	if s.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, start.Add(s.timeout))
		defer cancel()
	}
	err := step(ctx)
	if s.observer != nil {
		event := observe.Event{Kind: observe.StoreAnswered, Detail: name, Duration: time.Since(start)}
		if err != nil && !errors.Is(err, ErrNotOwner) {
			event.Kind = observe.StoreFailed
		}
		s.observer.Observe(ctx, event)
	}
	return err
}

func (s *timedStore) Claim(ctx context.Context, claim Claim) (record Record, err error) {
	err = s.do(ctx, "claim", func(ctx context.Context) (err error) {
		record, err = s.Store.Claim(ctx, claim)
		return err
	})
	return record, err
}

func (s *timedStore) Get(ctx context.Context, id ID) (record Record, err error) {
	err = s.do(ctx, "get", func(ctx context.Context) (err error) {
		record, err = s.Store.Get(ctx, id)
		return err
	})
	return record, err
}

func (s *timedStore) Renew(ctx context.Context, lease Lease) error {
	return s.do(ctx, "renew", func(ctx context.Context) error { return s.Store.Renew(ctx, lease) })
}

func (s *timedStore) Complete(ctx context.Context, lease Lease, outcome []byte) error {
	return s.do(ctx, "complete", func(ctx context.Context) error { return s.Store.Complete(ctx, lease, outcome) })
}

func (s *timedStore) Release(ctx context.Context, lease Lease) error {
	return s.do(ctx, "release", func(ctx context.Context) error { return s.Store.Release(ctx, lease) })
}
