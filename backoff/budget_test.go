package backoff_test

import (
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/grpcguard/grpcguard/backoff"
)

func newBudget(t *testing.T, cfg backoff.BudgetConfig) *backoff.Budget {
	t.Helper()
	b, err := backoff.NewBudget(cfg)
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func drain(b *backoff.Budget) (retries int) {
	for b.Withdraw() {
		retries++
	}
	return retries
}

func TestBudgetRefillsWithCallsAndTimeUpToItsReserve(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBudget(t, backoff.BudgetConfig{})
		for _, step := range []struct {
			calls int
			idle  time.Duration
			want  int
		}{
			{calls: 50, want: 100},
			{calls: 9, want: 0},
			{calls: 1, want: 1},
			{idle: 3500 * ms, want: 3},
			{calls: 5, want: 1},
			{calls: 5000, want: 100},
			{idle: 20 * 365 * 24 * time.Hour, want: 100},
		} {
			for range step.calls {
				b.Deposit()
			}
			time.Sleep(step.idle)
			if got := drain(b); got != step.want {
				t.Fatalf("%+v: got %d retries", step, got)
			}
		}
	})
}

func TestBudgetIsExactUnderContention(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBudget(t, backoff.BudgetConfig{Reserve: 10_000})
		drain(b)
		var granted atomic.Int64
		var wg sync.WaitGroup
		for range 8 {
			wg.Go(func() {
				for range 1000 {
					b.Deposit()
					granted.Add(int64(drain(b)))
				}
			})
		}
		wg.Wait()
		if got := granted.Load(); got != 800 {
			t.Errorf("8000 calls earned %d retries, want 800", got)
		}
	})
}

func TestNewBudgetNamesTheBadField(t *testing.T) {
	for _, tt := range []struct {
		field string
		cfg   backoff.BudgetConfig
	}{
		{"Reserve", backoff.BudgetConfig{Reserve: -1}},
		{"Reserve", backoff.BudgetConfig{Reserve: math.MaxInt}},
		{"PerCall", backoff.BudgetConfig{PerCall: math.NaN()}},
		{"PerSecond", backoff.BudgetConfig{PerSecond: math.Inf(1)}},
	} {
		if _, err := backoff.NewBudget(tt.cfg); err == nil || !strings.Contains(err.Error(), tt.field) {
			t.Errorf("%+v: got %v, want an error that names %s", tt.cfg, err, tt.field)
		}
	}
}
