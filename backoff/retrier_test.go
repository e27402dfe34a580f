package backoff_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/grpcguard/grpcguard/backoff"
)

var (
	errBusy      = errors.New("busy")
	errTransient = backoff.Transient(errBusy)
)

type pacedError struct{}

func (pacedError) Error() string             { return "not yet" }
func (pacedError) Retryable() bool           { return true }
func (pacedError) RetryAfter() time.Duration { return 0 }
func (pacedError) Paced() bool               { return true }

func newRetrier(t *testing.T, cfg backoff.Config) *backoff.Retrier {
	t.Helper()
	r, err := backoff.New(cfg)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// failWith fails with each error in turn, then returns the attempt's number.
func failWith(errs ...error) func(context.Context, int) (int, error) {
	return func(_ context.Context, attempt int) (int, error) {
		if attempt <= len(errs) {
			return attempt, errs[attempt-1]
		}
		return attempt, nil
	}
}

func TestDoFollowsTheErrorAndThePolicy(t *testing.T) {
	always := slices.Repeat([]error{errTransient}, 9)
	for name, tt := range map[string]struct {
		errs       []error
		maxElapsed time.Duration
		deadline   time.Duration
		attempts   int
		took       time.Duration
		stop       error
	}{
		"two retryable failures":  {errs: always[:2], attempts: 3, took: 300 * ms},
		"a wrapped mark":          {errs: []error{fmt.Errorf("load: %w", errTransient)}, attempts: 2, took: 100 * ms},
		"an unmarked error":       {errs: []error{errBusy}, attempts: 1, stop: backoff.ErrPermanent},
		"the outer mark wins":     {errs: []error{backoff.Permanent(errTransient)}, attempts: 1, stop: backoff.ErrPermanent},
		"an inner loop gave up":   {errs: []error{&backoff.Error{Last: errTransient, Stop: backoff.ErrNoTime}}, attempts: 1, stop: backoff.ErrPermanent},
		"a long hint":             {errs: []error{backoff.After(errBusy, 5*time.Second)}, attempts: 2, took: 5 * time.Second},
		"a short hint":            {errs: []error{backoff.After(errBusy, ms)}, attempts: 2, took: 100 * ms},
		"a hint past MaxElapsed":  {errs: []error{backoff.After(errBusy, 121*time.Second)}, attempts: 1, stop: backoff.ErrNoTime},
		"the longest hint":        {errs: []error{errTransient, backoff.After(errBusy, longest)}, attempts: 2, took: 100 * ms, stop: backoff.ErrNoTime},
		"attempts run out":        {errs: always, attempts: 5, took: 1500 * ms, stop: backoff.ErrNoAttempts},
		"MaxElapsed is too close": {errs: always, maxElapsed: 500 * ms, attempts: 3, took: 300 * ms, stop: backoff.ErrNoTime},
		"the deadline is close":   {errs: always, deadline: 300 * ms, attempts: 2, took: 100 * ms, stop: backoff.ErrNoTime},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx := t.Context()
				if tt.deadline > 0 {
					var cancel context.CancelFunc
					ctx, cancel = context.WithTimeout(ctx, tt.deadline)
					defer cancel()
				}
				r := newRetrier(t, backoff.Config{Policy: backoff.Policy{Jitter: backoff.NoJitter, MaxElapsed: tt.maxElapsed}})
				start := time.Now()
				attempts, err := backoff.Do(ctx, r, failWith(tt.errs...))
				if failed, ok := errors.AsType[*backoff.Error](err); ok {
					if attempts != 0 || !errors.Is(err, errBusy) {
						t.Errorf("got %d, %v; want 0 and the last error", attempts, err)
					}
					attempts = failed.Attempts
				}
				if took := time.Since(start); !errors.Is(err, tt.stop) || attempts != tt.attempts || took != tt.took {
					t.Errorf("got %d attempts in %v, %v; want %d in %v, %v", attempts, took, err, tt.attempts, tt.took, tt.stop)
				}
			})
		})
	}
}

func TestCancelDuringTheWaitKeepsTheLastError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		start := time.Now()
		_, err := backoff.Do(ctx, newRetrier(t, backoff.Config{}), failWith(backoff.After(errBusy, time.Minute)))
		if !errors.Is(err, context.Canceled) || !errors.Is(err, errBusy) || time.Since(start) != time.Second {
			t.Errorf("got %v after %v", err, time.Since(start))
		}
	})
}

func TestEndedContextMakesNoAttempt(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := backoff.Do(ctx, newRetrier(t, backoff.Config{}), failWith()); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want Canceled", err)
	}
}

func TestOnlyAttemptTimeoutCutsAnAttemptShort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRetrier(t, backoff.Config{Policy: backoff.Policy{
			Jitter: backoff.NoJitter, AttemptTimeout: 10 * time.Second, MaxElapsed: 11 * time.Second,
		}})
		start := time.Now()
		_, err := backoff.Do(t.Context(), r, func(ctx context.Context, _ int) (int, error) {
			<-ctx.Done()
			return 0, backoff.Transient(ctx.Err())
		})
		if took := time.Since(start); !errors.Is(err, backoff.ErrNoTime) || took != 20100*ms {
			t.Errorf("got %v after %v, want two whole attempts and one wait", err, took)
		}
	})
}

func TestBudgetBoundsAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := newBudget(t, backoff.BudgetConfig{})
		drain(budget)
		r := newRetrier(t, backoff.Config{Budget: budget, Policy: backoff.Policy{BaseDelay: 1}})
		attempts := 0
		for range 1000 {
			_, err := backoff.Do(t.Context(), r, func(context.Context, int) (int, error) {
				attempts++
				return 0, errTransient
			})
			if !errors.Is(err, backoff.ErrNoBudget) {
				t.Fatalf("got %v, want ErrNoBudget", err)
			}
		}
		if attempts != 1100 {
			t.Errorf("1000 calls made %d attempts, want 1100", attempts)
		}
	})
}

func TestBudgetPaysOnlyForUnpacedRetriesThatAreDue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := newBudget(t, backoff.BudgetConfig{Reserve: 1})
		r := newRetrier(t, backoff.Config{Budget: budget, Policy: backoff.Policy{BaseDelay: 1}})
		_, err := backoff.Do(t.Context(), r, failWith(pacedError{}, pacedError{}, backoff.After(errBusy, time.Hour)))
		if left := drain(budget); !errors.Is(err, backoff.ErrNoTime) || left != 1 {
			t.Errorf("got %v with %d retries left, want ErrNoTime with 1", err, left)
		}
	})
}

func TestSuccessAllocatesNothing(t *testing.T) {
	r, ctx, op := newRetrier(t, backoff.Config{}), t.Context(), failWith()
	if allocs := testing.AllocsPerRun(100, func() { _, _ = backoff.Do(ctx, r, op) }); allocs != 0 {
		t.Errorf("got %v allocations", allocs)
	}
}

func TestMarksKeepNil(t *testing.T) {
	if err := errors.Join(backoff.Transient(nil), backoff.After(nil, 1), backoff.Permanent(nil)); err != nil {
		t.Error("a marked nil is an error")
	}
}
