package main

import (
	"fmt"
	"sync/atomic"
)

const (
	// maxFirstCalls bounds a turn, so that its records fit one caller's default share of the memory store.
	maxFirstCalls = 400_000
	// replaysPerCaller is about how many of each caller's calls are repeated as a check.
	replaysPerCaller = 16
)

// firstCalls numbers calls that each have a new key, and counts how often each one's work runs.
type firstCalls struct {
	keys keys
	runs []atomic.Int32
}

func newFirstCalls() *firstCalls {
	return &firstCalls{keys: randomKeys(maxFirstCalls, 36), runs: make([]atomic.Int32, maxFirstCalls)}
}

// ran is called by the work of call i.
func (f *firstCalls) ran(i int) { f.runs[i].Add(1) }

// measure times call, which checks its own reply. It then repeats a sample of the
// calls through replay, unless that is nil, and checks that each call's work ran once.
func (f *firstCalls) measure(t *turn, call, replay func(i int) error) error {
	quota := maxFirstCalls / t.callers // A range each, so that callers' counts share no cache line.
	made, err := t.throughput(quota, func(caller, n int) error { return call(caller*quota + n) })
	if err != nil {
		return err
	}
	for caller, count := range made {
		first, end := caller*quota, caller*quota+count
		for i := end - 1; replay != nil && i >= first; i -= count/replaysPerCaller + 1 {
			if err := replay(i); err != nil {
				return fmt.Errorf("replay: %w", err)
			}
		}
		for i := first; i < end; i++ {
			if runs := f.runs[i].Load(); runs != 1 {
				return fmt.Errorf("the work of call %d ran %d times", i, runs)
			}
		}
	}
	return nil
}
