//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
)

const progressEvery = 10 * time.Second

var errTooFew = errors.New("the run is too small to prove anything")

type config struct {
	server                    string // The binary.
	seed                      uint64
	duration, overtime, lease time.Duration
	orders, faults            int64 // The least, on all stores together.
	stores                    []storeKind
	dialOptions               []grpc.DialOption // They come after the client preset.
	out                       io.Writer
}

// soak is what the stores, which run side by side, have in common.
type soak struct {
	config
	dir            string
	began          time.Time
	placed, played atomic.Int64 // Orders and faults so far.
}

// result is what happened on one store.
type result struct {
	store  string
	faults map[string]int
	audit
}

// run leaves no process and no folder behind, however it ends.
func run(ctx context.Context, cfg config) (err error) {
	fmt.Fprintf(cfg.out, "seed %d: at least %v, %d orders and %d faults\n", cfg.seed, cfg.duration, cfg.orders, cfg.faults)
	s := &soak{config: cfg}
	if s.dir, err = os.MkdirTemp("", "grpcguard-soak-"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(s.dir)) }()

	results, err := s.onEveryStore(ctx)
	if err != nil {
		return err
	}
	if !s.bigEnough() {
		err = fmt.Errorf("%w: %d of %d orders, %d of %d faults", errTooFew, s.placed.Load(), cfg.orders, s.played.Load(), cfg.faults)
	}
	if err := errors.Join(report(cfg.out, results), err); err != nil {
		return err
	}
	fmt.Fprintf(cfg.out, "\nOK: %d orders and %d faults in %v with seed %d, and the ledgers agree with what every caller was told\n",
		s.placed.Load(), s.played.Load(), s.elapsed(), cfg.seed)
	return nil
}

func (s *soak) elapsed() time.Duration { return time.Since(s.began).Truncate(time.Second) }
func (s *soak) bigEnough() bool        { return s.placed.Load() >= s.orders && s.played.Load() >= s.faults }

func (s *soak) over() bool {
	return s.elapsed() >= s.duration && s.bigEnough() || s.elapsed() >= s.duration+s.overtime
}

// onEveryStore shows progress until all stores have finished. The first failure stops the others.
func (s *soak) onEveryStore(ctx context.Context) ([]result, error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	s.began = time.Now()
	results := make([]result, len(s.stores))
	var stores sync.WaitGroup
	for i, kind := range s.stores {
		stores.Go(func() {
			var err error
			if results[i], err = s.onStore(ctx, kind, rand.New(rand.NewPCG(s.seed, uint64(i)))); err != nil {
				fail(fmt.Errorf("%s: %w", kind.name, err))
			}
		})
	}
	done := make(chan struct{})
	go func() {
		stores.Wait()
		close(done)
	}()
	for progress := time.Tick(progressEvery); ; {
		select {
		case <-progress:
			fmt.Fprintf(s.out, "%6v %8d orders %5d faults\n", s.elapsed(), s.placed.Load(), s.played.Load())
		case <-done:
			return results, context.Cause(ctx)
		}
	}
}

func (s *soak) onStore(ctx context.Context, kind storeKind, rng *rand.Rand) (r result, err error) {
	r.store = kind.name
	f := &fleet{lease: s.lease}
	defer func() { err = errors.Join(err, f.close()) }()
	if err := f.start(ctx, kind, s.server, filepath.Join(s.dir, kind.name)); err != nil {
		return r, err
	}
	shop, err := openShop(f.addrs(), s.lease, s.dialOptions)
	if err != nil {
		return r, err
	}
	defer shop.close()

	stopOrders := shop.placeOrders(ctx, rng, &s.placed)
	r.faults, err = f.playFaults(ctx, rng, s.over, &s.played)
	orders := stopOrders()
	if err != nil {
		return r, err
	}
	shop.settle(ctx, orders)
	// Nothing can be charged late once the servers are gone.
	if err := errors.Join(ctx.Err(), f.killAll()); err != nil {
		return r, err
	}
	charged, err := readLedger(ctx, f.servers.Data)
	r.audit = newAudit(orders, charged)
	return r, err
}

// sleep returns early if ctx ends.
func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

func between(rng *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(rng.Float64()*float64(most-least))
}
