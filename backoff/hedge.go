package backoff

import (
	"context"
	"errors"
	"runtime"
	"time"
)

// Hedging says when [Hedge] sends an attempt beside a slow one.
type Hedging struct {
	// Delay is the time from the start of one attempt to the start of the next,
	// while none has answered. Unless it is positive, Hedge is [Do].
	Delay time.Duration

	// OnHedge, if set, is called on the caller's goroutine when a hedge is due.
	// sent is false if the budget had nothing for it.
	OnHedge func(ctx context.Context, sent bool)
}

// Hedge is [Do] for a read that may run several times at once. Each attempt has
// its own goroutine, and the first success wins. Hedges count towards
// MaxAttempts and always draw on the budget; one that can't be sent ends nothing.
//
// A retryable error puts off the next hedge as it would a retry. Any other error
// is the call's answer, unless it is [Inconclusive]: then no further attempt
// starts, but those that are running may finish.
//
// Hedge cancels the losers and waits for them, so op must heed its context, and
// never runs after Hedge returns. A panic in op goes on in the caller's goroutine.
func Hedge[T any](ctx context.Context, r *Retrier, h Hedging, op func(ctx context.Context, attempt int) (T, error)) (T, error) {
	if h.Delay <= 0 {
		return Do(ctx, r, op)
	}
	var zero T
	call, err := r.Begin(ctx)
	if err != nil {
		return zero, err
	}
	race := &race[T]{Call: call, Hedging: h, op: op, outcomes: make(chan outcome[T])}
	ctx, cancel := context.WithCancel(ctx)
	defer race.drain()
	defer cancel()
	return race.run(ctx)
}

// race is a hedged call. Only the caller's goroutine changes it.
type race[T any] struct {
	Call
	Hedging
	op       func(context.Context, int) (T, error)
	outcomes chan outcome[T]
	running  int

	notBefore time.Time // the end of the longest wait that a failure called for
	stopped   bool      // an attempt said that no other may start
}

type outcome[T any] struct {
	result   T
	err      error
	returned bool // false after a panic or Goexit
	panicked any
}

func (r *race[T]) run(ctx context.Context) (T, error) {
	var zero T
	due := time.NewTimer(r.Delay)
	defer due.Stop()
	r.launch(ctx)
	for {
		select {
		case <-due.C:
			if wait := time.Until(r.notBefore); wait > 0 {
				due.Reset(wait)
			} else if r.admitHedge(ctx) {
				r.launch(ctx)
				due.Reset(r.Delay)
			}
		case o := <-r.outcomes:
			if r.land(o); o.err == nil {
				return o.result, nil
			}
			if err := r.fail(ctx, o.err); err != nil {
				return zero, err
			}
			if r.running == 0 {
				r.launch(ctx)
				due.Reset(r.Delay)
			}
		}
	}
}

func (r *race[T]) admitHedge(ctx context.Context) bool {
	if r.stopped || r.barred(ctx, 0) != nil {
		return false
	}
	sent := r.retrier.budget.Withdraw()
	if r.OnHedge != nil {
		r.OnHedge(ctx, sent)
	}
	if sent {
		r.attempts++
	}
	return sent
}

// fail takes an attempt's error, and returns the call's if that ends it. If it
// leaves no attempt running, fail waits until a retry is due.
func (r *race[T]) fail(ctx context.Context, err error) error {
	if r.running == 0 && !r.stopped {
		return r.retry(ctx, err, time.Until(r.notBefore))
	}
	r.note(err)
	advice, _ := errors.AsType[Retryable](err)
	open, _ := advice.(Inconclusive)
	switch {
	case r.running == 0:
		return r.giveUp(err, ErrPermanent)
	case advice != nil && advice.Retryable():
		r.notBefore = time.Now().Add(max(r.backoff(advice), time.Until(r.notBefore)))
	case open != nil && open.Inconclusive():
		r.stopped = true
	default:
		r.inDoubt = true // The others are about to be cancelled.
		return r.giveUp(err, ErrPermanent)
	}
	return nil
}

func (r *race[T]) launch(ctx context.Context) {
	r.running++
	attempt := r.attempts
	go func() {
		var o outcome[T]
		defer func() {
			o.panicked = recover()
			r.outcomes <- o
		}()
		o.result, o.err = try(ctx, r.retrier.policy.AttemptTimeout, attempt, r.op)
		o.returned = true
	}()
}

// land counts an attempt as over. If it did not return, neither does land.
func (r *race[T]) land(o outcome[T]) {
	r.running--
	if o.panicked != nil {
		panic(o.panicked)
	}
	if !o.returned {
		runtime.Goexit()
	}
}

func (r *race[T]) drain() {
	if r.running > 0 {
		defer r.drain() // Deferred, so that one loser's panic strands no other.
		r.land(<-r.outcomes)
	}
}
