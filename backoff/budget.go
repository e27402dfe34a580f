package backoff

import (
	"cmp"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// oneRetry is a retry in the budget's fixed-point unit.
	oneRetry = 1e9
	// maxSetting keeps every amount, in that unit, within an int64.
	maxSetting = 1e9
)

// BudgetConfig sizes a [Budget]. The zero value gives the defaults.
type BudgetConfig struct {
	// Reserve is the number of retries that the budget starts with, and the most
	// that it holds. Default 100.
	Reserve int

	// PerCall is the part of a retry that each call earns. Default 0.1: in a long
	// outage, retries add a tenth to the load.
	PerCall float64

	// PerSecond is the number of retries that each second earns, so that a quiet
	// client can retry too. Default 1.
	PerSecond float64
}

// Budget limits the retries of all the calls that share it. It is safe for
// concurrent use. Make one with [NewBudget].
type Budget struct {
	reserve, perCall int64
	perSecond        float64

	// spent is how far the budget is below its reserve. Only Withdraw raises it,
	// so time's refill can wait until then, and a call to a healthy dependency
	// costs one atomic load.
	spent atomic.Int64

	mu       sync.Mutex // serialises Withdraw
	refilled time.Time
}

// NewBudget returns a full budget.
func NewBudget(cfg BudgetConfig) (*Budget, error) {
	if err := cmp.Or(
		inRange("Reserve", float64(cfg.Reserve)),
		inRange("PerCall", cfg.PerCall),
		inRange("PerSecond", cfg.PerSecond),
	); err != nil {
		return nil, err
	}
	return &Budget{
		reserve:   int64(cmp.Or(cfg.Reserve, 100)) * oneRetry,
		perCall:   int64(cmp.Or(cfg.PerCall, 0.1) * oneRetry),
		perSecond: cmp.Or(cfg.PerSecond, 1) * oneRetry,
	}, nil
}

func inRange(field string, value float64) error {
	if value >= 0 && value <= maxSetting {
		return nil
	}
	return fmt.Errorf("backoff: BudgetConfig.%s must be from 0 to %g, got %g", field, maxSetting, value)
}

// Deposit credits the budget for one call. [Do] calls it.
func (b *Budget) Deposit() { b.credit(b.perCall) }

// Withdraw takes one retry from the budget, and reports whether there was one.
// [Do] calls it.
func (b *Budget) Withdraw() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	// Time that has not yet earned one unit stays on the clock.
	if earned := b.earned(now); earned > 0 {
		b.credit(earned)
		b.refilled = now
	}
	if b.spent.Load()+oneRetry > b.reserve {
		return false
	}
	b.spent.Add(oneRetry)
	return true
}

// Available returns the number of retries that the budget holds.
func (b *Budget) Available() float64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return float64(b.reserve-max(b.spent.Load()-b.earned(time.Now()), 0)) / oneRetry
}

// earned is the refill that is due. It needs mu.
func (b *Budget) earned(now time.Time) int64 {
	return int64(min(now.Sub(b.refilled).Seconds()*b.perSecond, float64(b.reserve)))
}

func (b *Budget) credit(amount int64) {
	for {
		spent := b.spent.Load()
		if spent == 0 || b.spent.CompareAndSwap(spent, max(spent-amount, 0)) {
			return
		}
	}
}
