package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/connectivity"
)

const (
	maxOrders      = 10_000_000
	maxConcurrency = 100_000
)

func runLoad(ctx context.Context, args []string) error {
	flags, o := newFlags("load")
	n := flags.Int("n", 1000, "how many `orders` to charge")
	concurrency := flags.Int("concurrency", 50, "how many `calls` to keep in flight")
	switch _, err := parse(flags, args, 0); {
	case err != nil:
		return err
	case *n < 1 || *n > maxOrders:
		return fmt.Errorf("-n must be from 1 to %d", maxOrders)
	case *concurrency < 1 || *concurrency > maxConcurrency:
		return fmt.Errorf("-concurrency must be from 1 to %d", maxConcurrency)
	}
	var retries tally
	c, err := dial(ctx, *o, retries.addRetry)
	if err != nil {
		return err
	}
	defer c.conn.Close()

	prefix, start := "load-"+rand.Text()+"-", time.Now()
	orders := c.load(ctx, prefix, *n, *concurrency)
	failure := report(orders, &retries, time.Since(start))
	if len(orders) < *n {
		failure = errors.Join(failure, fmt.Errorf("stopped after %d of %d orders", len(orders), *n))
	}

	// An interrupt ends the load, and the ledger is still checked.
	charged, err := c.readLedger(context.WithoutCancel(ctx), prefix)
	if err != nil {
		return errors.Join(failure, err)
	}
	result := newAudit(orders, charged)
	fmt.Println("ledger     ", result)
	return errors.Join(failure, result.err())
}

// load places n orders, or fewer if ctx ends or the server stays away, and shows its progress.
func (c *client) load(ctx context.Context, prefix string, n, concurrency int) []order {
	var (
		orders      = make([]order, n)
		begun, done atomic.Int64
		serverGone  atomic.Bool
		workers     sync.WaitGroup
	)
	for range min(n, concurrency) {
		workers.Go(func() {
			for ctx.Err() == nil && !serverGone.Load() {
				i := int(begun.Add(1))
				if i > n {
					return
				}
				o := c.place(ctx, prefix+strconv.Itoa(i))
				if o.err != nil && c.conn.GetState() != connectivity.Ready {
					serverGone.Store(true)
				}
				orders[i-1] = o
				done.Add(1)
			}
		})
	}

	finished := make(chan struct{})
	go func() {
		workers.Wait()
		close(finished)
	}()
	for second := time.Tick(time.Second); ; {
		select {
		case <-second:
			fmt.Fprintf(os.Stderr, "%d of %d orders\n", done.Load(), n)
		case <-finished:
			return orders[:done.Load()]
		}
	}
}

// report prints the figures of a load, and returns an error if any order failed.
func report(orders []order, retries *tally, elapsed time.Duration) (err error) {
	var (
		latencies []time.Duration
		failures  tally
		inDoubt   int
	)
	for _, o := range orders {
		if o.err == nil {
			latencies = append(latencies, o.took)
			continue
		}
		failures.add(reasonOf(o.err))
		if mayHaveCharged(o.err) {
			inDoubt++
		}
		if err == nil {
			err = fmt.Errorf("order %s failed first: %w", o.name, explain(o.err))
		}
	}

	succeeded := len(latencies)
	fmt.Printf("orders      %d succeeded and %d failed in %v\n", succeeded, failures.total(), elapsed.Round(time.Millisecond))
	if succeeded > 0 {
		slices.Sort(latencies)
		percentile := func(p int) time.Duration { return latencies[(succeeded*p+99)/100-1].Round(10 * time.Microsecond) }
		fmt.Printf("throughput  %.0f charges a second\n", float64(succeeded)/elapsed.Seconds())
		fmt.Printf("latency     p50 %v, p99 %v, max %v\n", percentile(50), percentile(99), percentile(100))
		fmt.Printf("attempts    %.2f for each success\n", float64(len(orders)+retries.total())/float64(succeeded))
	}
	fmt.Println("retries    ", retries)
	if err != nil {
		fmt.Printf("failures    %v; %d of them may have been charged\n", &failures, inDoubt)
	}
	return err
}
