package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	paymentv1 "github.com/grpcguard/grpcguard/gen/payment/v1"
	"github.com/grpcguard/grpcguard/interceptors/retry"
)

// orderLabel carries an order's name into the ledger, where the audit looks for it.
const orderLabel = "order"

// order is what the client saw of one call of Charge.
type order struct {
	name     string
	chargeID string
	replayed bool
	err      error
	took     time.Duration // Only load sets it.
}

// place charges a good card for an order. Its name is its idempotency key.
func (c *client) place(ctx context.Context, name string) order {
	return c.placeRequest(ctx, name, newRequest())
}

func (c *client) placeRequest(ctx context.Context, name string, req *paymentv1.ChargeRequest) order {
	req.Labels[orderLabel] = name
	charge, replayed, err := c.charge(ctx, name, req)
	return order{name: name, chargeID: charge.GetId(), replayed: replayed, err: err}
}

// readLedger returns the ids of the charges for each order whose name has the prefix.
func (c *client) readLedger(ctx context.Context, prefix string) (map[string][]string, error) {
	charged := map[string][]string{}
	err := c.list(ctx, func(charge *paymentv1.Charge) {
		if name := charge.GetLabels()[orderLabel]; strings.HasPrefix(name, prefix) {
			charged[name] = append(charged[name], charge.GetId())
		}
	})
	if err != nil {
		return nil, fmt.Errorf("read the ledger: %w", err)
	}
	return charged, nil
}

// tally counts by reason. It is safe for concurrent use.
type tally struct {
	mu     sync.Mutex
	counts map[string]int
}

func (t *tally) add(reason string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts == nil {
		t.counts = map[string]int{}
	}
	t.counts[reason]++
}

func (t *tally) addRetry(_ context.Context, e retry.Event) { t.add(e.Reason) }

func (t *tally) total() (total int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, n := range t.counts {
		total += n
	}
	return total
}

func (t *tally) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.counts) == 0 {
		return "none"
	}
	var parts []string
	for _, reason := range slices.Sorted(maps.Keys(t.counts)) {
		parts = append(parts, fmt.Sprintf("%d %s", t.counts[reason], reason))
	}
	return strings.Join(parts, ", ")
}
