package main

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

type scene struct {
	title          string
	flags          []string // The server's.
	attemptTimeout time.Duration
	showRetries    bool
	play           func(*demo, context.Context) error
}

var scenes = []scene{
	{
		title: "Duplicates: one order is sent 8 times at once, with one idempotency key.",
		flags: []string{"-processor-delay", "300ms"},
		play:  (*demo).duplicates,
	},
	{
		title: "A timeout: a charge takes 1 s, and the client gives each attempt 400 ms.",
		flags: []string{"-processor-delay", "1s"},
		play:  (*demo).timeout, attemptTimeout: 400 * time.Millisecond, showRetries: true,
	},
	{
		title: "A failure: the processor takes the money, and then answers 502.",
		play:  (*demo).failure, showRetries: true,
	},
	{
		title: "A herd: 100 orders arrive at once, and the server admits 50 a second.",
		flags: []string{"-rate", "50", "-burst", "10"},
		play:  (*demo).herd,
	},
	{
		title: "A loud neighbour: one account asks for 8 times the capacity, and ours for a tenth.",
		flags: []string{"-max-in-flight", "4", "-processor-delay", "200ms"}, // See neighbourCapacity.
		play:  (*demo).neighbour,
	},
	{
		title: "A crash: the server dies after it has taken the money, before it answers.",
		flags: []string{"-processor-delay", "1m"},
		play:  (*demo).crash,
	},
	{
		title: "The ledger:",
		play:  (*demo).count,
	},
}

func (d *demo) duplicates(ctx context.Context) error {
	orders, err := d.placeAll(ctx, slices.Repeat([]string{d.prefix + "duplicate"}, 8))
	if err != nil {
		return err
	}
	replays := countReplays(orders)
	say("%d call made the charge, and %d got a copy of its reply.", len(orders)-replays, replays)
	return nil
}

func (d *demo) timeout(ctx context.Context) error {
	orders, err := d.placeAll(ctx, []string{d.prefix + "timeout"})
	if err != nil {
		return err
	}
	if orders[0].replayed {
		say("The last attempt got the reply of the charge that an earlier one had begun.")
	} else {
		say("The last attempt made the charge.")
	}
	return nil
}

func (d *demo) failure(ctx context.Context) error {
	req := newRequest()
	req.Card = "tok_charge_then_fail"
	if err := d.record(d.client.placeRequest(ctx, d.prefix+"failure", req)); err != nil {
		return err
	}
	say("The handler's error did not free the key, so the retry did not charge again.")
	say("The server found the charge in the ledger, and answered with it.")
	return nil
}

func (d *demo) herd(ctx context.Context) error {
	start := time.Now()
	orders, err := d.placeAll(ctx, numbered(d.prefix+"herd-", 100))
	if err != nil {
		return err
	}
	say("Retries: %v. Each was told its own time to come back.", d.retries)
	say("All %d succeeded in %.1f s, with %.1f attempts each.",
		len(orders), time.Since(start).Seconds(), 1+float64(d.retries.total())/float64(len(orders)))
	return nil
}

func (d *demo) crash(ctx context.Context) error {
	const n = 20
	prefix := d.prefix + "crash-"
	var orders []order
	both, waiting := errgroup.WithContext(ctx)
	both.Go(func() (err error) {
		orders, err = d.placeAll(waiting, numbered(prefix, n))
		return err
	})
	both.Go(func() error {
		if err := d.awaitLedger(waiting, prefix, n); err != nil {
			return err
		}
		say("%d orders are charged and unanswered. Now kill -9, and a restart.", n)
		restarted, err := d.server.Restart(ctx, d.serverFlags()...)
		if err == nil {
			d.server = restarted
		}
		return err
	})
	if err := both.Wait(); err != nil {
		return err
	}
	say("Retries: %v. Each carried its order's key again.", d.retries)
	found := countReplays(orders)
	say("All %d succeeded: the new server found %d in the ledger and charged %d again.", n, found, n-found)
	return nil
}

func (d *demo) count(ctx context.Context) error {
	charged, err := d.client.readLedger(ctx, d.prefix)
	if err != nil {
		return err
	}
	result := newAudit(d.orders, charged)
	say("%v.", result)
	if err := result.err(); err != nil {
		return err
	}
	say("Every order was charged exactly once.")
	return nil
}
