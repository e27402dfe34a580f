package dedupe

import (
	"context"
	"errors"
	"time"

	"github.com/grpcguard/grpcguard/internal/warn"
)

// A lease is divided into eighths. keepLeases wakes once in each, so a renewal is sent by
// the third, and an owner that cannot renew has cancelled its work by the seventh. The
// last eighth is the margin for a store's clock that runs faster than ours.
const (
	leaseTicks  = 8
	renewAfter  = 2
	cancelAfter = 6
)

// CheckLease returns nil if the work in ctx may still act: its context is live, and by
// this process's clock nobody can have taken its key over.
//
// A process can be paused between any two lines, so the answer is a fence only while the
// work holds a lock that Recover takes too, such as the write lock of the transaction in
// which it acts. Then Recover, finding nothing, can safely answer ErrNotDone.
func CheckLease(ctx context.Context) error {
	f, err := flightOf(ctx)
	if err != nil {
		return err
	}
	return f.check()
}

func (f *flight) check() error {
	// Even work that allows no takeover can suffer one, from a replica that is set up otherwise.
	if f.disowned.Load() || f.leaseAge(time.Now()) >= cancelAfter {
		f.fence()
		return ErrNotOwner
	}
	if f.Err() == nil {
		return nil
	}
	return context.Cause(f)
}

// fence cancels work that another caller may take over. Other work is best left to finish.
func (f *flight) fence() {
	if f.fenced {
		f.cancel(ErrNotOwner)
	}
}

// begin starts the work's clock, and the renewal of a lease that was asked for at sent.
func (f *flight) begin(sent time.Time, now time.Duration, fenced bool) {
	f.began, f.fenced = now, fenced
	f.leasedAt(sent)
	f.running.Store(true)
}

func (f *flight) leasedAt(sent time.Time) {
	f.leaseStart.Store(int64(sent.Sub(f.d.epoch)))
	f.leaseStartWall.Store(sent.UnixNano())
}

// end stops the renewals and ends the work's context.
func (f *flight) end(abandoned bool) {
	if abandoned {
		f.abandoned.Store(true)
	}
	f.running.Store(false)
	f.cancel(nil)
}

// leaseAge returns how many ticks of the lease are used up, at most. It believes the clock
// that has moved more, since the monotonic one stands still while the machine is suspended.
func (f *flight) leaseAge(now time.Time) int64 {
	elapsed := max(int64(now.Sub(f.d.epoch))-f.leaseStart.Load(), now.UnixNano()-f.leaseStartWall.Load())
	return elapsed / int64(f.d.cfg.Lease/leaseTicks)
}

// keepLeases renews the lease of all running work, so that short work costs no timer and no goroutine.
func (d *Deduper) keepLeases() {
	ticker := time.NewTicker(d.cfg.Lease / leaseTicks)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-d.stopped:
			return
		}
		now := time.Now()
		for _, f := range d.flights.all() {
			if !f.running.Load() {
				continue
			}
			age := f.leaseAge(now)
			if age >= cancelAfter {
				f.fence()
			}
			if age >= renewAfter && f.renewing.CompareAndSwap(false, true) {
				d.background.Go(f.renew)
			}
		}
	}
}

func (f *flight) renew() {
	defer f.renewing.Store(false)
	d, sent := f.d, time.Now()
	switch err := d.store.Renew(d.stepContext(sent.Sub(d.epoch)), f.lease()); {
	case err == nil && f.abandoned.Load():
		// The renewal may have landed after the lease was ended. If this fails, the lease runs out by itself.
		_ = d.write(&ending{step: stepAbandon, lease: f.lease()})
	case err == nil:
		f.leasedAt(sent)
	case errors.Is(err, ErrNotOwner):
		f.disown()
	default:
		d.log.Warn(f, "dedupe: a lease could not be renewed", warn.Err(err))
	}
}

// disown cuts running work off from a record that is no longer its own, so that
// new calls and its followers ask the store instead of waiting for it.
func (f *flight) disown() {
	if !f.running.Load() {
		return
	}
	f.disowned.Store(true)
	f.fence()
	f.d.flights.land(f, nil)
}
