package main

import (
	"context"
	"fmt"
	"sync"
	"time"
)

const (
	loudKey = "loud-key"
	// neighbourCapacity is the charges a second that the scene's server can make: 4 at once, of 200 ms each.
	neighbourCapacity = 20
	neighbourSeconds  = 4
)

// neighbour shows that a full server sheds the account that fills it. Only our own orders join the final count.
func (d *demo) neighbour(ctx context.Context) error {
	o := d.client.options
	o.apiKey, o.attempts = loudKey, 1 // With retries, it would ask for more than the title says.
	neighbour, err := dial(ctx, o, nil)
	if err != nil {
		return err
	}
	defer neighbour.conn.Close()

	var loud, quiet []order
	var both sync.WaitGroup
	both.Go(func() { loud = neighbour.placeSteadily(ctx, d.prefix+"loud-", neighbourCapacity*8) })
	both.Go(func() { quiet = d.client.placeSteadily(ctx, d.prefix+"quiet-", neighbourCapacity/10) })
	both.Wait()
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := d.record(quiet...); err != nil {
		return err
	}
	say("The server refused %d of the loud account's %d orders.", countFailures(loud), len(loud))
	say("It served all %d of our orders. Retries: %v.", len(quiet), d.retries)

	// A machine that stalls may cost a few retries. A queue that is not fair refuses about as often as there are orders.
	if retries := d.retries.total(); retries > len(quiet)/2 {
		return fmt.Errorf("the quiet account was refused %d times, so it did not get its share", retries)
	}
	return nil
}

// placeSteadily starts orders at a fixed rate, however they fare, and returns once all have ended.
func (c *client) placeSteadily(ctx context.Context, prefix string, perSecond int) []order {
	names := numbered(prefix, perSecond*neighbourSeconds)
	orders := make([]order, len(names))
	steady := plan{orders: len(names), concurrency: len(names), rate: float64(perSecond)}
	steady.offer(ctx, func(i int, _ time.Time) { orders[i] = c.place(ctx, names[i]) })
	return orders
}

func countFailures(orders []order) (n int) {
	for _, o := range orders {
		if o.err != nil {
			n++
		}
	}
	return n
}
