package main

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"

	"golang.org/x/sys/unix"
)

// isolate gives a child one CPU, and keeps this process on the others until the turn ends.
func (t *turn) isolate(c child) error {
	var all, one unix.CPUSet
	if err := unix.SchedGetaffinity(0, &all); err != nil {
		return err
	}
	if all.Count() < 2 {
		return errors.New("the server and its load need a CPU each")
	}
	cpu := 0
	for !all.IsSet(cpu) {
		cpu++
	}
	others := all
	others.Clear(cpu)
	one.Set(cpu)

	procs := runtime.GOMAXPROCS(others.Count())
	t.cleanup(func() error {
		runtime.GOMAXPROCS(procs)
		return pin(os.Getpid(), &all)
	})
	return errors.Join(pin(c.PID, &one), pin(os.Getpid(), &others))
}

// fillOwnCPUs uses up the idle time of this process's CPUs until the turn ends.
// The spinner inherits those CPUs, and at idle priority it gives way to any other thread.
func (t *turn) fillOwnCPUs() error {
	spinner, err := t.startChild(role{Spin: allCores()})
	if err != nil {
		return err
	}
	return eachThread(spinner.PID, func(thread int) error {
		return unix.SchedSetAttr(thread, &unix.SchedAttr{Policy: unix.SCHED_IDLE}, 0)
	})
}

func pin(pid int, cpus *unix.CPUSet) error {
	return eachThread(pid, func(thread int) error { return unix.SchedSetaffinity(thread, cpus) })
}

// eachThread applies a setting that Linux keeps for each thread. A new thread inherits
// it from the one that starts it, so the second pass finds those started during the first.
func eachThread(pid int, set func(thread int) error) error {
	for range 2 {
		threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
		if err != nil {
			return err
		}
		for _, entry := range threads {
			thread, err := strconv.Atoi(entry.Name())
			if err == nil {
				err = set(thread)
			}
			if err != nil && !errors.Is(err, unix.ESRCH) { // A thread may have ended since the listing.
				return err
			}
		}
	}
	return nil
}
