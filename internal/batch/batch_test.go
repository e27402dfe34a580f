package batch

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var errNegative = errors.New("negative")

// doubler takes a second for each batch, and fails any that holds a negative number.
type doubler struct {
	*Batcher[int, int]
	t       *testing.T
	batches [][]int
	callers sync.WaitGroup
}

func newDoubler(t *testing.T, cfg Config[int, int]) *doubler {
	d := &doubler{t: t}
	cfg.Lanes, cfg.Timeout = 1, time.Minute
	cfg.Flush = func(_ context.Context, steps []*Step[int, int]) error {
		time.Sleep(time.Second)
		var inputs []int
		for _, step := range steps {
			inputs, step.Out = append(inputs, step.In), 2*step.In
		}
		if d.batches = append(d.batches, inputs); slices.Min(inputs) < 0 {
			return errNegative
		}
		return nil
	}
	d.Batcher = New(cfg)
	return d
}

func (d *doubler) send(ctx context.Context, in int, wantErr error) {
	d.callers.Go(func() {
		if out, err := d.Do(ctx, in); !errors.Is(err, wantErr) || (out == 2*in) != (err == nil) {
			d.t.Errorf("step %d got %d, %v; want the error %v", in, out, err, wantErr)
		}
	})
	synctest.Wait()
}

func (d *doubler) wantBatches(want ...[]int) {
	d.t.Helper()
	d.Close()
	if d.callers.Wait(); !slices.EqualFunc(d.batches, want, slices.Equal) {
		d.t.Errorf("sent %v, want %v", d.batches, want)
	}
}

func TestStepsThatQueueGoTogetherUpToTheSizeLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, start := newDoubler(t, Config[int, int]{Size: func(*int) int { return maxBytes / 2 }}), time.Now()
		for in := 1; in <= 5; in++ {
			d.send(t.Context(), in, nil)
		}
		if d.wantBatches([]int{1}, []int{2, 3, 4}, []int{5}); time.Since(start) != 3*time.Second {
			t.Errorf("three batches took %v: something waited", time.Since(start))
		}
		d.send(t.Context(), 6, ErrClosed)
	})
}

func TestAStepWhoseCallerLeftIsNotSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDoubler(t, Config[int, int]{})
		ctx, cancel := context.WithCancel(t.Context())
		d.send(t.Context(), 1, nil)
		d.send(ctx, 2, context.Canceled)
		d.send(t.Context(), 3, nil)
		cancel()
		d.wantBatches([]int{1}, []int{3})
	})
}

func TestAFailedBatchIsSplitOnlyIfOneStepMayBeAtFault(t *testing.T) {
	for _, separable := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			d := newDoubler(t, Config[int, int]{Separable: func(error) bool { return separable }})
			mate := map[bool]error{false: errNegative}[separable]
			d.send(t.Context(), 1, nil)
			d.send(t.Context(), 2, mate)
			d.send(t.Context(), -3, errNegative)
			d.send(t.Context(), 4, mate)
			if separable {
				d.wantBatches([]int{1}, []int{2, -3, 4}, []int{2}, []int{-3, 4}, []int{-3}, []int{4})
			} else {
				d.wantBatches([]int{1}, []int{2, -3, 4})
			}
		})
	}
}

func TestASplitBatchIsNotSentAgainForCallersWhoLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDoubler(t, Config[int, int]{Separable: func(error) bool { return true }})
		ctx, cancel := context.WithTimeout(t.Context(), 3500*time.Millisecond)
		defer cancel()
		d.send(t.Context(), 1, nil)
		d.send(ctx, 2, nil) // Its half is settled in time.
		d.send(t.Context(), -3, errNegative)
		d.send(ctx, 4, context.DeadlineExceeded)
		d.wantBatches([]int{1}, []int{2, -3, 4}, []int{2}, []int{-3, 4}, []int{-3})
	})
}

func TestAFullQueueRefusesAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDoubler(t, Config[int, int]{})
		d.send(t.Context(), 1, nil)
		left, cancel := context.WithCancel(t.Context())
		cancel()
		for range maxQueue {
			_, _ = d.Do(left, 2)
		}
		d.send(t.Context(), 3, ErrBusy)
		d.wantBatches([]int{1})
	})
}
