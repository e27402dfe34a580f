package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"time"
)

var (
	listening  = regexp.MustCompile(`msg=listening addr=(\S+)`)
	loadReport = regexp.MustCompile(`(?s)throughput +(\S+) .*attempts +(\S+) .*of successes: p50 (\S+), p90 \S+, p99 (\S+),`)
)

func exampleLoad(orders int) row {
	on := func(store string) side {
		return side{"-store " + store, func(t *turn) error { return loadExample(t, store, orders) }}
	}
	return row{
		name: "example", variants: []side{on("sqlite"), on("memory")},
		scene: &scene{
			about:   fmt.Sprintf("`payment-client load -n %d` on `payment-server`, which commits each charge to its SQLite ledger", orders),
			columns: []column{{figure: perSecond}, {figure: attemptsPerCall}, {figure: medianMillis}, {figure: tailMillis}},
		},
	}
}

// loadExample builds and runs both programs. The client fails unless each order is in the ledger once.
func loadExample(t *turn, store string, orders int) error {
	dir, err := t.tempDir()
	if err == nil {
		dir, err = filepath.Abs(dir)
	}
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	build := exec.CommandContext(ctx, "go", "-C", "..", "build", "-o", dir, "./examples/payment-server", "./examples/payment-client")
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("go build: %w\n%s", err, out)
	}
	program := func(name string, args ...string) *exec.Cmd {
		cmd := exec.CommandContext(ctx, filepath.Join(dir, name), args...)
		cmd.Env = []string{} // The demo account, whatever our own environment says.
		return cmd
	}
	addr, err := t.startExample(program("payment-server", "-addr", "127.0.0.1:0", "-data", dir, "-store", store))
	if err != nil {
		return err
	}
	out, err := program("payment-client", "load", "-addr", addr, "-n", strconv.Itoa(orders)).CombinedOutput()
	found := loadReport.FindStringSubmatch(string(out))
	if err != nil || found == nil {
		return errors.Join(err, fmt.Errorf("payment-client load printed:\n%s", out))
	}
	rate, rateErr := strconv.ParseFloat(found[1], 64)
	attempts, attemptsErr := strconv.ParseFloat(found[2], 64)
	median, medianErr := time.ParseDuration(found[3])
	tail, tailErr := time.ParseDuration(found[4])
	t.report(perSecond, rate)
	t.report(attemptsPerCall, attempts)
	t.report(medianMillis, 1000*median.Seconds())
	t.report(tailMillis, 1000*tail.Seconds())
	return errors.Join(rateErr, attemptsErr, medianErr, tailErr)
}

// startExample returns the server's address once it listens. The end of its context kills it.
func (t *turn) startExample(server *exec.Cmd) (addr string, err error) {
	log, err := server.StderrPipe()
	if err != nil {
		return "", err
	}
	if err := server.Start(); err != nil {
		return "", err
	}
	t.cleanup(func() error { _ = server.Wait(); return nil }) // It was killed, so its status says nothing.
	var last string
	for lines := bufio.NewScanner(log); lines.Scan(); {
		last = lines.Text()
		if match := listening.FindStringSubmatch(last); match != nil {
			go func() { _, _ = io.Copy(io.Discard, log) }() // A full pipe would block the server.
			return match[1], nil
		}
	}
	return "", fmt.Errorf("payment-server ended before it listened: %s", last)
}
