package dedupe

import (
	"errors"
	"sync"
	"time"

	"github.com/grpcguard/grpcguard/internal/warn"
)

// keeper renews the lease of one run, and says when that lease can no longer be trusted.
//
// With the default lease of 15 s, it renews 3.75 s after the last step that succeeded, and tries
// again every 1.9 s. After 11.25 s with no success it gives the lease up as lost. The last quarter
// is the margin for a store whose clock runs faster than ours, and for the work to stop.
type keeper struct {
	d     *Deduper
	lease Lease
	// lost is called when the lease runs low, and with disowned when the store says that the
	// record is no longer ours. It may be called more than once.
	lost func(disowned bool)

	mu        sync.Mutex
	confirmed time.Time // When the last claim or renewal that succeeded was sent.
	disowned  bool
	ended     step // How the run ended, or stepNone while it goes on.
	renewal   *time.Timer
	alarm     *time.Timer // Calls lost, unless a renewal succeeds first. Most runs end before they need one.
}

func (k *keeper) renewAfter() time.Duration { return k.lease.Duration / 4 }
func (k *keeper) retryAfter() time.Duration { return k.lease.Duration / 8 }
func (k *keeper) trustFor() time.Duration   { return k.lease.Duration / 4 * 3 }

// start begins to keep a lease that was asked for at sent.
func (k *keeper) start(sent time.Time) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.confirmed = sent
	k.renewal = time.AfterFunc(k.renewAfter()-time.Since(sent), k.renew)
}

// stop ends the renewals of a run that ends with this step.
func (k *keeper) stop(ended step) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.ended = ended
	k.renewal.Stop()
	if k.alarm != nil {
		k.alarm.Stop()
	}
}

// held reports whether, by this process's clocks, nobody can have taken the key over.
func (k *keeper) held() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return !k.disowned && k.age() < k.trustFor()
}

// age believes the clock that has moved more, since the monotonic one stands still while the machine is suspended.
func (k *keeper) age() time.Duration {
	now := time.Now()
	return max(now.Sub(k.confirmed), now.Round(0).Sub(k.confirmed))
}

// disown notes that the store has another owner for the record, or none.
func (k *keeper) disown() {
	k.mu.Lock()
	k.disowned = true
	k.mu.Unlock()
	k.lost(true)
}

// renew runs on a timer's goroutine, and sets that timer again.
func (k *keeper) renew() {
	if !k.armAlarm() {
		return
	}
	sent := time.Now()
	err := k.d.store.Renew(k.d.life, k.lease)
	switch ended := k.schedule(sent, err); {
	case ended == stepAbandon && err == nil:
		// The renewal may have landed after the lease was ended. If this fails, the lease runs out by itself.
		_ = k.d.write(k.d.life, &ending{step: stepAbandon, lease: k.lease})
	case ended != stepNone || err == nil:
	case errors.Is(err, ErrNotOwner):
		k.disown()
	default:
		k.d.log.Warn(k.d.life, "dedupe: a lease could not be renewed", warn.Err(err))
	}
}

// armAlarm reports whether a renewal is still wanted. The alarm has a timer of its own, since that renewal may hang.
func (k *keeper) armAlarm() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.ended != stepNone || k.d.life.Err() != nil {
		return false
	}
	if k.alarm == nil {
		k.alarm = time.AfterFunc(k.trustFor()-k.age(), func() { k.lost(false) })
	}
	return true
}

// schedule plans what follows a renewal that ended in err, and returns how the run has ended meanwhile, if it has.
func (k *keeper) schedule(sent time.Time, err error) (ended step) {
	k.mu.Lock()
	defer k.mu.Unlock()
	switch {
	case k.ended != stepNone || errors.Is(err, ErrNotOwner):
	case err == nil:
		k.confirmed = sent
		k.alarm.Stop()
		k.alarm = nil
		k.renewal.Reset(k.renewAfter() - time.Since(sent))
	default:
		k.renewal.Reset(k.retryAfter() - time.Since(sent))
	}
	return k.ended
}
