package dedupe

import (
	"context"
	"crypto/sha256"
	"time"

	"github.com/google/uuid"
)

// DerivedKey returns an idempotency key for one step of the work in ctx, to pass to a
// downstream service. It is the same in every run of the work and in its Recover, on any
// replica, and differs for every other caller, method, key and step. It has the form of a UUID.
func DerivedKey(ctx context.Context, step string) (string, error) {
	f, err := flightOf(ctx)
	if err != nil {
		return "", err
	}
	sum := sha256.Sum256(append(f.id[:len(f.id):len(f.id)], step...))
	id := uuid.UUID(sum[:16])
	id[6], id[8] = id[6]&0x0f|0x40, id[8]&0x3f|0x80 // Version 4, which request_id fields ask for.
	return id.String(), nil
}

type flightContextKey struct{}

func flightOf(ctx context.Context) (*flight, error) {
	f, ok := ctx.Value(flightContextKey{}).(*flight)
	if !ok {
		return nil, ErrNoKey
	}
	return f, nil
}

// timedContext is the real context behind a flight. Most work never waits on its context,
// so it is made, with its timer, only when first needed.
type timedContext struct {
	context.Context
	cancel context.CancelCauseFunc
}

// endedContext stands in where work ended before anyone needed its context.
var endedContext = func() *timedContext {
	ctx, cancel := context.WithCancelCause(context.Background())
	cancel(nil)
	return &timedContext{ctx, cancel}
}()

func (f *flight) context() *timedContext {
	if timed := f.timed.Load(); timed != nil {
		return timed
	}
	deadline, _ := f.Deadline()
	limited, stop := context.WithDeadline(context.Background(), deadline)
	ctx, cancel := context.WithCancelCause(limited)
	timed := &timedContext{ctx, func(cause error) { cancel(cause); stop() }}
	if !f.timed.CompareAndSwap(nil, timed) {
		timed.cancel(nil)
	}
	return f.timed.Load()
}

// cancel ends the work's context. The cause is nil once the work has returned.
func (f *flight) cancel(cause error) {
	if f.timed.Load() == nil {
		ended := endedContext
		if cause != nil {
			ctx, cancel := context.WithCancelCause(context.Background())
			cancel(cause)
			ended = &timedContext{ctx, cancel}
		}
		if f.timed.CompareAndSwap(nil, ended) {
			return
		}
	}
	f.timed.Load().cancel(cause)
}

// Deadline is WorkTimeout after the work began, or the caller's deadline if that is later.
func (f *flight) Deadline() (time.Time, bool) {
	limit, began := f.d.cfg.WorkTimeout, f.d.epoch.Add(f.began)
	if callers, ok := f.parent.Deadline(); ok {
		limit = max(limit, min(callers.Sub(began), maxCallerDeadline))
	}
	return began.Add(limit), true
}

func (f *flight) Done() <-chan struct{} { return f.context().Done() }
func (f *flight) Err() error            { return f.context().Err() }

// Value keeps the caller's values. The context package finds a context's cancellation
// through Value too, after Done or Err, and must then find ours instead of the caller's.
func (f *flight) Value(key any) any {
	if key == (flightContextKey{}) {
		return f
	}
	if timed := f.timed.Load(); timed != nil {
		if value := timed.Value(key); value != nil {
			return value
		}
	}
	return f.parent.Value(key)
}

// String keeps fmt from reading the flight's fields while other goroutines change them.
func (f *flight) String() string { return "dedupe.Do" }
