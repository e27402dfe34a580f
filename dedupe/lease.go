package dedupe

import (
	"errors"
	"sync"
	"time"

	"github.com/grpcguard/grpcguard/internal/warn"
)

// One goroutine looks at every running lease eight times in each Config.Lease, so every 1.9 s by
// default. It renews at the first look after a lease is 3.75 s old, and tries again at each later
// look. CheckLease fails from 11.25 s, and fenced work is cancelled at the next look, by 13.1 s.
// The rest is the margin for a store whose clock runs faster than ours.
const (
	looksPerLease = 8
	renewAtLook   = 2
	giveUpAtLook  = 6
)

// heldLease is what this process knows of the lease of one run.
type heldLease struct {
	Lease

	mu        sync.Mutex
	confirmed time.Time // When the last claim or renewal that succeeded was sent.
	renewing  bool      // A renewal is on its way.
	disowned  bool      // The store has said that the record has another owner, or none.
	ended     step      // How the run ended, or stepNone while it goes on.
}

// olderThan believes the clock that has moved more, since the monotonic one stands still while the machine is suspended.
func (l *heldLease) olderThan(looks int) bool {
	now := time.Now()
	age := max(now.Sub(l.confirmed), now.Round(0).Sub(l.confirmed))
	return age >= l.Duration/looksPerLease*time.Duration(looks)
}

// held reports whether, by this process's clocks, nobody can have taken the key over.
func (l *heldLease) held() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return !l.disowned && !l.olderThan(giveUpAtLook)
}

// beginRenewal reports whether a renewal is due. If it is, the caller must send one, and then call endRenewal.
func (l *heldLease) beginRenewal() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	due := l.ended == stepNone && !l.renewing && !l.disowned && l.olderThan(renewAtLook)
	l.renewing = l.renewing || due
	return due
}

// endRenewal takes the answer to a renewal, and returns how the run has ended meanwhile, if it has.
func (l *heldLease) endRenewal(sent time.Time, err error) (ended step) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.renewing = false; err == nil {
		l.confirmed = sent
	}
	return l.ended
}

func (l *heldLease) disown() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.disowned = true
}

// end stops the renewals of a run that ends with this step.
func (l *heldLease) end(ended step) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ended = ended
}

// keepLeases renews the leases of all running work, and stops work that has lost its lease.
func (d *Deduper) keepLeases() {
	ticker := time.NewTicker(d.cfg.Lease / looksPerLease)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-d.life.Done():
			return
		}
		for _, r := range d.flights.runs() {
			if r.fenceIfLost(); r.lease.beginRenewal() {
				go r.renew() // Close does not wait for it, since a store may be slow to heed its context.
			}
		}
	}
}

func (r *run) renew() {
	d, sent := r.d, time.Now()
	err := d.store.Renew(d.life, r.lease.Lease)
	switch ended := r.lease.endRenewal(sent, err); {
	case ended == stepAbandon && err == nil:
		// The renewal may have landed after the lease was ended. If this fails, the lease runs out by itself.
		_ = d.write(d.life, &ending{step: stepAbandon, lease: r.lease.Lease})
	case ended != stepNone || err == nil:
	case errors.Is(err, ErrNotOwner):
		r.disown()
	default:
		d.log.Warn(d.life, "dedupe: a lease could not be renewed", warn.Err(err))
	}
}
