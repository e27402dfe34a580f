package dedupe

import (
	"context"
	"errors"
	"fmt"

	"github.com/grpcguard/grpcguard/internal/doubt"
	"github.com/grpcguard/grpcguard/internal/warn"
	"github.com/grpcguard/grpcguard/observe"
)

// Call describes one request to Do.
type Call[T any] struct {
	// Key names the work. Its Name is required.
	Key Key
	// Fingerprint identifies the request. A call whose key has a record with another
	// fingerprint gets ErrKeyReused.
	Fingerprint Fingerprint
	// Codec stores and replays the result. It is required.
	Codec Codec[T]

	// Recover finds out how an earlier run ended, when its outcome is unknown. One caller
	// runs it, under a new lease. It returns the result or a Final error if the work was
	// done, and ErrNotDone if it was not and no longer can be: then the work runs. Any
	// other error leaves the outcome unknown.
	Recover func(ctx context.Context) (T, error)
	// RerunSafe lets one caller run the work again when its outcome is unknown. Set it only
	// if the work passes a DerivedKey to all that it changes, or commits with pgstore.Commit.
	RerunSafe bool
	// Strict leaves the outcome unknown if the work panics, instead of freeing the key. Recover implies it.
	Strict bool

	// Permit, if set, is given back while the call only waits for another.
	Permit Permit
}

// Permit is a call's place under a concurrency limit. It is held when Do is called.
type Permit interface {
	// Leave gives the place back. It does nothing if none is held.
	Leave()
	// Enter takes a place, unless one is held. Do returns its error as it is.
	Enter(ctx context.Context) error
}

// Result is what Do returns.
type Result[T any] struct {
	Value T
	// Replayed reports that the value, or the Final error, comes from an earlier run.
	Replayed bool
}

// Do runs work, on the caller's goroutine, unless it has run or is running under the same
// key. Then Do returns that run's result instead, and waits for it if need be.
//
// Once the work has begun, the caller cannot cancel it: its context keeps the values of ctx,
// but has its own time limit. A result is stored before Do returns it. An error frees the
// key, so that the next call runs, unless it is marked Final or leaves the outcome unknown:
// it is marked Unknown, is a timeout or a cancellation, or has a method InDoubt that says so.
// A panic frees the key too, and goes on to this caller alone.
func Do[T any](ctx context.Context, d *Deduper, call Call[T], work func(ctx context.Context) (T, error)) (Result[T], error) {
	switch {
	case call.Key.Name == "":
		return Result[T]{}, errors.New("dedupe: Call.Key.Name is empty")
	case call.Codec == nil:
		return Result[T]{}, errors.New("dedupe: Call.Codec is nil")
	}
	a := attempt{
		d:           d,
		key:         call.Key,
		flightKey:   flightKey{call.Key.ID(), call.Fingerprint},
		mayTakeOver: call.Recover != nil || call.RerunSafe,
		permit:      call.Permit,
	}
	// Deferred, so that a panic or a Goexit at any point ends the claim and wakes the waiters.
	defer a.finish()

	outcome, err := a.acquire(ctx)
	if a.patience != nil {
		a.observe(ctx, observe.Event{Kind: observe.Waited, Duration: d.now() - a.waitingSince})
	}
	if err != nil {
		return Result[T]{}, a.refused(ctx, err)
	}
	if outcome != nil {
		result, err := replay(ctx, d, call.Codec, outcome)
		if !result.Replayed {
			return result, a.refused(ctx, err)
		}
		a.observe(ctx, observe.Event{Kind: observe.Replayed})
		return result, err
	}
	a.flight.codec = call.Codec
	return run(&a, &call, work)
}

// run does the work under a claim. At each point, a.ending is what must become
// of the claim if the next call out never returns.
func run[T any](a *attempt, call *Call[T], work func(context.Context) (T, error)) (Result[T], error) {
	ctx := a.flight
	// An earlier run that may have happened keeps the key from being freed.
	earlierInDoubt := a.tookOver
	if a.tookOver {
		a.observe(ctx, observe.Event{Kind: observe.TookOver})
	} else {
		a.observe(ctx, observe.Event{Kind: observe.Claimed})
	}

	if a.tookOver && call.Recover != nil {
		switch value, err := call.Recover(ctx); {
		case err == nil || isFinal(err):
			keep(a, call.Codec, value, err)
			return Result[T]{Value: value, Replayed: true}, err
		case errors.Is(err, ErrNotDone) && !doubt.In(err):
			earlierInDoubt = false
		case !call.RerunSafe:
			a.d.log.Warn(ctx, "dedupe: Recover could not tell the outcome", a.attrs(warn.Err(err))...)
			return Result[T]{}, a.refused(ctx, fmt.Errorf("%w: Recover: %w", ErrOutcomeUnknown, err))
		}
		if err := ctx.check(); err != nil {
			// Recover used up the time or lost the lease, so the next attempt starts afresh.
			return Result[T]{}, a.refused(ctx, fmt.Errorf("%w: %w", ErrInProgress, err))
		}
	}

	a.ending.giveUp(earlierInDoubt || call.Strict || call.Recover != nil)
	value, err := work(ctx)
	if err == nil || isFinal(err) {
		keep(a, call.Codec, value, err)
		return Result[T]{Value: value}, err
	}
	a.ending.giveUp(earlierInDoubt || doubt.In(err) || ctx.Err() != nil)
	if ctx.fenced && errors.Is(ctx.check(), ErrNotOwner) {
		// The work was stopped for another to take over, and a retry gets that one's result.
		err = fmt.Errorf("%w: %w: %w", ErrInProgress, ErrNotOwner, err)
	}
	return Result[T]{Value: value}, err
}

// keep makes a result or a final error the claim's ending.
func keep[T any](a *attempt, codec Codec[T], value T, final error) {
	a.ending.complete(outcomeNotKept) // The work is done, even if the codec panics.
	if !a.flight.committed.Load() {
		a.buffer = buffers.Get().(*buffer)
		a.ending.complete(encode(a.flight, a.buffer.empty, codec, value, final))
	}
}
