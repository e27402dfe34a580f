//go:build unix

// Command soak charges orders through real payment servers on each durable store, while it
// kills, pauses and disconnects them. Then it compares the ledger with what every caller
// was told. Run it with `make soak`; docs/soak.md says what a run checks.
//
// Each store has three replicas, one ledger, and 24 default clients through which 192 buyers
// order. A quarter of the orders go through two clients at once, and a quarter let the client
// make up the key. The card is declined in 2% of them. In another 5% the processor takes the
// money and then fails, so that only recovery can acknowledge the order. Deadlines run from
// under 40 ms to 20 leases.
//
// A buyer who is told "may have run" asks again through any client, up to four calls in all.
// One who is told "did not run" stops, so that the ledger can show whether that was true.
// After the faults, buyers ask again about each unknown order and a sample of the acknowledged.
//
// The package's tests play each kind of fault once. One of them switches deduplication off, by
// giving each attempt a fresh key, and requires the run to fail with double charges.
package main

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"syscall"
	"time"
)

const minLease = 50 * time.Millisecond // The server's.

func main() {
	cfg := config{stores: durableStores, out: os.Stdout}
	flag.Uint64Var(&cfg.seed, "seed", uint64(rand.Uint32()), "chooses the faults and the orders; the default is random")
	flag.DurationVar(&cfg.duration, "duration", 5*time.Minute, "how long the faults go on, at least")
	flag.DurationVar(&cfg.overtime, "overtime", 10*time.Minute, "how much longer they may go on to reach -orders and -faults")
	flag.DurationVar(&cfg.lease, "lease", time.Second, "the servers' lease; each fault lasts a few of them")
	flag.Int64Var(&cfg.orders, "orders", 100_000, "the run fails with fewer orders than this")
	flag.Int64Var(&cfg.faults, "faults", 100, "the run fails with fewer faults than this")
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintln(os.Stderr, "soak: it takes only flags: see -help")
		os.Exit(2)
	}
	if cfg.lease < minLease {
		fmt.Fprintln(os.Stderr, "soak: -lease must be at least", minLease)
		os.Exit(2)
	}

	// Signals stay caught to the end, so that a second Ctrl-C or a closed pipe can't leave a paused server behind.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	signal.Ignore(syscall.SIGPIPE)
	fmt.Println("building payment-server")
	err := withServer(ctx, func(binary string) error {
		cfg.server = binary
		return run(ctx, cfg)
	})
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx) // Ctrl-C reaches the servers too, and what they then say is noise.
	}
	stop()
	if err != nil {
		fmt.Fprintf(os.Stderr, "soak: FAILED with -seed %d: %v\n", cfg.seed, err)
		os.Exit(1)
	}
}
