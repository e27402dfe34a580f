package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/connectivity"
)

const (
	maxOrders        = 10_000_000
	maxConcurrency   = 100_000
	minRate, maxRate = 0.01, 1_000_000.0

	closedLoopConcurrency = 50
	openLoopConcurrency   = 10_000
)

func runLoad(ctx context.Context, args []string) error {
	flags, o := newFlags("load")
	var p plan
	flags.IntVar(&p.orders, "n", 1000, "how many `orders` to charge")
	flags.Float64Var(&p.rate, "rate", 0, "`orders` to start each second, however slow the answers (default: start one as another ends)")
	flags.IntVar(&p.concurrency, "concurrency", 0,
		fmt.Sprintf("the most `calls` in flight (default %d, or %d with -rate)", closedLoopConcurrency, openLoopConcurrency))
	switch _, err := parse(flags, args, 0); {
	case err != nil:
		return err
	case p.orders < 1 || p.orders > maxOrders:
		return fmt.Errorf("-n must be from 1 to %d", maxOrders)
	case p.rate != 0 && !(p.rate >= minRate && p.rate <= maxRate): // NaN fails both comparisons.
		return fmt.Errorf("-rate must be from %v to %.0f", minRate, maxRate)
	case p.concurrency < 0 || p.concurrency > maxConcurrency:
		return fmt.Errorf("-concurrency must be from 1 to %d", maxConcurrency)
	case p.concurrency == 0 && p.rate == 0:
		p.concurrency = closedLoopConcurrency
	case p.concurrency == 0:
		p.concurrency = openLoopConcurrency
	}

	var retries tally
	c, err := dial(ctx, *o, retries.addRetry)
	if err != nil {
		return err
	}
	defer c.conn.Close()
	// The check has its own client, so that a load with little patience still gets checked.
	patient := defaultOptions()
	patient.addr, patient.apiKey, patient.timeout = o.addr, o.apiKey, max(patient.timeout, o.timeout)
	auditor, err := dial(ctx, patient, printRetry)
	if err != nil {
		return err
	}
	defer auditor.conn.Close()

	prefix, start := "load-"+rand.Text()+"-", time.Now()
	orders, pace := c.load(ctx, prefix, p)
	elapsed := time.Since(start)
	if p.rate > 0 {
		section(os.Stdout, "offered", pace.describe(p)...)
	}
	failure := report(os.Stdout, orders, &retries, elapsed)
	if len(orders) < p.orders {
		failure = errors.Join(failure, fmt.Errorf("stopped after %d of %d orders", len(orders), p.orders))
	}

	// An interrupt ends the load, and the ledger is still checked.
	charged, err := auditor.readLedger(context.WithoutCancel(ctx), prefix)
	if err != nil {
		return errors.Join(failure, err)
	}
	result := newAudit(orders, charged)
	section(os.Stdout, "ledger", result.describe()...)
	return errors.Join(failure, result.err())
}

// load places the plan's orders, or fewer if ctx ends or the server stays away, and shows its progress.
func (c *client) load(ctx context.Context, prefix string, p plan) ([]order, pace) {
	var (
		orders                   = make([]order, p.orders)
		begun, succeeded, failed atomic.Int64
	)
	offering, stop := context.WithCancel(ctx)
	defer stop()
	finished := make(chan pace)
	go func() {
		finished <- p.offer(offering, func(i int, due time.Time) {
			begun.Add(1)
			o := c.place(ctx, prefix+strconv.Itoa(i+1))
			o.took = time.Since(due)
			orders[i] = o
			if o.err == nil {
				succeeded.Add(1)
				return
			}
			failed.Add(1)
			if c.conn.GetState() != connectivity.Ready {
				stop()
			}
		})
	}()

	for start, second := time.Now(), time.Tick(time.Second); ; {
		select {
		case <-second:
			ok, bad := succeeded.Load(), failed.Load()
			fmt.Fprintf(os.Stderr, "%4.0fs  %d of %d done, %d failed, %d in flight\n",
				time.Since(start).Seconds(), ok+bad, p.orders, bad, begun.Load()-ok-bad)
		case pace := <-finished:
			return orders[:begun.Load()], pace
		}
	}
}
