package dedupe

import (
	"context"
	"crypto/sha256"
	"errors"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
)

// DerivedKey returns an idempotency key for one step of the work in ctx, to pass to a
// downstream service. It is the same in every run of the work and in its Recover, on any
// replica, and differs for every other caller, method, key and step. It has the form of a UUID.
func DerivedKey(ctx context.Context, step string) (string, error) {
	r := runOf(ctx)
	if r == nil {
		return "", ErrNoKey
	}
	sum := sha256.Sum256(append(r.lease.ID[:], step...))
	id := uuid.UUID(sum[:16])
	id[6], id[8] = id[6]&0x0f|0x40, id[8]&0x3f|0x80 // Version 4, which request_id fields ask for.
	return id.String(), nil
}

// CheckLease returns nil if the work in ctx may still act: its context is live, and by this
// process's clock nobody can have taken over its key, or the key of any work that encloses it.
//
// A process can be paused between any two lines, so the answer is a fence only while the
// work holds a lock that Recover takes too, such as the write lock of the transaction in
// which it acts. Then Recover, finding nothing, can safely answer ErrNotDone.
func CheckLease(ctx context.Context) error {
	r := runOf(ctx)
	if r == nil {
		return ErrNoKey
	}
	return r.check()
}

// errReturned is the cause with which a run's context ends when its work has returned.
var errReturned = context.Canceled

// run is one execution of the work, from its claim until it returns. The work reaches it through its context.
type run struct {
	keeper
	// fenced is set if another caller may take the key over. Such work is cancelled when it
	// loses its lease. Other work is best left to finish, since nothing else will.
	fenced bool
	outer  *run // The run whose work called Do, if any.

	ctx      context.Context
	cancel   context.CancelCauseFunc
	timeOut  context.CancelFunc // Stops the timer of the context's deadline.
	returned atomic.Bool        // The work has returned.
	unfollow func() bool        // Stops the outer run from cancelling this one.

	// encode returns the outcome to store for a result that is given to CompleteWith.
	encode    func(result any) ([]byte, error)
	committed atomic.Bool // The work has completed its own record.
}

type runKey struct{}

func runOf(ctx context.Context) *run {
	r, _ := ctx.Value(runKey{}).(*run)
	return r
}

// detach gives the run its context. It has the caller's values, but the caller cannot cancel it,
// so that a retry joins this run instead of finding it cut off halfway.
func (r *run) detach(caller context.Context) {
	limit := r.d.cfg.WorkTimeout
	if deadline, ok := caller.Deadline(); ok {
		limit = max(limit, min(time.Until(deadline), maxCallerDeadline))
	}
	r.ctx, r.timeOut = context.WithTimeoutCause(context.WithoutCancel(caller), limit, r.d.errWorkTimeout)
	r.ctx, r.cancel = context.WithCancelCause(context.WithValue(r.ctx, runKey{}, r))

	// An enclosing run is no mere caller: when it must stop, so must all that it does.
	if outer := runOf(caller); outer != nil && !outer.returned.Load() {
		r.outer = outer
		r.unfollow = context.AfterFunc(outer.ctx, func() {
			if cause := context.Cause(outer.ctx); cause != errReturned { //nolint:errorlint // Other causes may wrap it.
				r.cancel(cause)
			}
		})
	}
}

// interruption returns why the run in ctx has been stopped, or nil if it has not or there is none.
func interruption(ctx context.Context) error {
	r := runOf(ctx)
	if r == nil || r.returned.Load() {
		return nil
	}
	if !r.held() {
		r.fence()
	}
	return context.Cause(r.ctx)
}

// check is CheckLease. Even work that allows no takeover can suffer one, from a replica that is set up otherwise.
func (r *run) check() error {
	if !r.held() {
		r.fence()
		return ErrNotOwner
	}
	if r.outer != nil && !r.outer.returned.Load() {
		if err := r.outer.check(); err != nil {
			return err
		}
	}
	return context.Cause(r.ctx)
}

func (r *run) fence() {
	if r.fenced {
		r.cancel(ErrNotOwner)
	}
}

// superseded reports whether the work has been stopped so that another caller can take its key over.
func (r *run) superseded() bool {
	return r.fenced && (!r.held() || errors.Is(context.Cause(r.ctx), ErrNotOwner))
}

// release ends the work's context, once the work has returned.
func (r *run) release() {
	r.returned.Store(true)
	r.cancel(errReturned)
	r.timeOut()
	if r.unfollow != nil {
		r.unfollow()
	}
}
