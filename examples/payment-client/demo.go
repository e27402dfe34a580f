package main

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/grpcguard/grpcguard/examples/internal/defaults"
	"github.com/grpcguard/grpcguard/examples/internal/urlarg"
	"github.com/grpcguard/grpcguard/examples/serverproc"
	"github.com/grpcguard/grpcguard/interceptors/retry"
)

const demoTimeout = 2 * time.Minute

// demo gives each scene a server with its own flags. All share one data folder, and so one ledger.
type demo struct {
	servers serverproc.Config
	store   string
	limiter string
	prefix  string // Of this run's keys. A shared store still holds those of earlier runs.
	orders  []order

	// Of the current scene:
	server  *serverproc.Server
	client  *client
	retries *tally
}

func runDemo(ctx context.Context, args []string) (err error) {
	d := demo{prefix: "demo-" + rand.Text() + "-"}
	d.servers.APIKeys = defaults.Account + "=" + defaults.APIKey + ",loud=" + loudKey
	flags := flag.NewFlagSet("payment-client demo", flag.ExitOnError)
	flags.StringVar(&d.servers.Binary, "server", "payment-server", "the server's `program`")
	flags.StringVar(&d.store, "store", "sqlite", "the server's -store; with memory, the crash ends in double charges")
	flags.StringVar(&d.limiter, "limiter", "memory", "the server's -limiter")
	if err := urlarg.Check(args); err != nil {
		return err
	}
	if _, err := parse(flags, args, 0); err != nil {
		return err
	}
	if d.servers.Data, err = os.MkdirTemp("", "payment-demo-"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(d.servers.Data)) }()
	ctx, cancel := context.WithTimeout(ctx, demoTimeout)
	defer cancel()

	fmt.Println("A real server and client, over TCP. The server's ledger takes money every time")
	fmt.Println("that it is asked, so only the guards keep an order from being charged twice.")
	for i, s := range scenes {
		fmt.Printf("\n%d. %s\n", i+1, s.title)
		if err := d.play(ctx, s); err != nil {
			return err
		}
	}
	return nil
}

func (d *demo) play(ctx context.Context, s scene) (err error) {
	if d.server, err = d.servers.Start(ctx, d.serverFlags(s.flags...)...); err != nil {
		return err
	}
	defer func() { d.server.Kill() }()

	o := defaultOptions()
	o.addr, o.attemptTimeout = d.server.Addr, s.attemptTimeout
	d.retries = &tally{}
	onRetry := d.retries.addRetry
	if s.showRetries {
		onRetry = func(_ context.Context, e retry.Event) { say("%s", describeRetry(e)) }
	}
	if d.client, err = dial(ctx, o, onRetry); err != nil {
		return err
	}
	defer d.client.conn.Close()
	return s.play(d, ctx)
}

func (d *demo) serverFlags(more ...string) []string {
	return append([]string{"-store", d.store, "-limiter", d.limiter, "-lease", "2s"}, more...)
}

// placeAll makes one call for each name, all at once. Every one must succeed.
func (d *demo) placeAll(ctx context.Context, names []string) ([]order, error) {
	orders := make([]order, len(names))
	var calls sync.WaitGroup
	for i, name := range names {
		calls.Go(func() { orders[i] = d.client.place(ctx, name) })
	}
	calls.Wait()
	return orders, d.record(orders...)
}

// record keeps orders for the final count, and returns the first failure among them.
func (d *demo) record(orders ...order) error {
	d.orders = append(d.orders, orders...)
	for _, o := range orders {
		if o.err != nil {
			return fmt.Errorf("order %s failed: %w", o.name, explain(o.err))
		}
	}
	return nil
}

// awaitLedger returns once n orders with the prefix are charged.
func (d *demo) awaitLedger(ctx context.Context, prefix string, n int) error {
	for poll := time.Tick(20 * time.Millisecond); ; <-poll {
		if charged, err := d.client.readLedger(ctx, prefix); err != nil || len(charged) >= n {
			return err
		}
	}
}

func numbered(prefix string, n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = prefix + strconv.Itoa(i+1)
	}
	return names
}

func countReplays(orders []order) (n int) {
	for _, o := range orders {
		if o.replayed {
			n++
		}
	}
	return n
}

func say(format string, args ...any) { fmt.Printf("   "+format+"\n", args...) }
