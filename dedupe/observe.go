package dedupe

import (
	"context"
	"errors"
	"time"

	"github.com/grpcguard/grpcguard/observe"
)

// reasons are the wire's names for the errors of a call that did not run its work.
var reasons = []struct {
	err  error
	name string
}{
	{ErrOutcomeUnknown, "OUTCOME_UNKNOWN"}, // First, because it wraps whatever Recover returned.
	{ErrReplyNotKept, "REPLY_NOT_KEPT"},
	{ErrKeyReused, "KEY_REUSED"},
	{ErrInProgress, "KEY_IN_PROGRESS"},
	{ErrStoreFull, "STORE_FULL"},
	{ErrStoreUnavailable, "STORE_UNAVAILABLE"},
}

func (a *attempt) observe(ctx context.Context, event observe.Event) {
	if observer := a.d.cfg.Observer; observer != nil {
		event.Method = a.key.Method
		observer.Observe(ctx, event)
	}
}

// refused reports why the call's work did not run, and returns err.
func (a *attempt) refused(ctx context.Context, err error) error {
	if a.d.cfg.Observer == nil {
		return err
	}
	for _, reason := range reasons {
		if errors.Is(err, reason.err) {
			a.observe(ctx, observe.Event{Kind: observe.Refused, Detail: reason.name})
			break
		}
	}
	return err
}

// observedStore times the steps of the protocol. A Deduper with no Observer does without it.
type observedStore struct {
	Store
	d *Deduper
}

func (s observedStore) report(ctx context.Context, step string, start time.Duration, err *error) {
	kind := observe.StoreAnswered
	if *err != nil && !errors.Is(*err, ErrNotOwner) {
		kind = observe.StoreFailed
	}
	s.d.cfg.Observer.Observe(ctx, observe.Event{Kind: kind, Detail: step, Duration: s.d.now() - start})
}

func (s observedStore) Claim(ctx context.Context, claim Claim) (_ Record, err error) {
	defer s.report(ctx, "claim", s.d.now(), &err)
	return s.Store.Claim(ctx, claim)
}

func (s observedStore) Renew(ctx context.Context, lease Lease) (err error) {
	defer s.report(ctx, "renew", s.d.now(), &err)
	return s.Store.Renew(ctx, lease)
}

func (s observedStore) Complete(ctx context.Context, lease Lease, outcome []byte) (err error) {
	defer s.report(ctx, "complete", s.d.now(), &err)
	return s.Store.Complete(ctx, lease, outcome)
}

func (s observedStore) Release(ctx context.Context, lease Lease) (err error) {
	defer s.report(ctx, "release", s.d.now(), &err)
	return s.Store.Release(ctx, lease)
}

func (s observedStore) Get(ctx context.Context, id ID) (_ Record, err error) {
	defer s.report(ctx, "get", s.d.now(), &err)
	return s.Store.Get(ctx, id)
}
