// Package expiry runs a store's deletion of expired records in the background.
package expiry

import (
	"context"
	"log/slog"
	"time"

	"github.com/grpcguard/grpcguard/internal/warn"
)

const (
	interval    = time.Second
	stepTimeout = 10 * time.Second
)

// Step deletes a bounded number of expired records, and reports whether there may be more.
type Step func(ctx context.Context) (more bool, err error)

// Start starts a goroutine that calls step every second, and again at once for as long as step
// reports more. Errors are logged. stop ends the goroutine, and waits for a step in progress.
func Start(step Step, logger *slog.Logger) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	log, done := warn.New(logger), make(chan struct{})
	go func() {
		defer close(done)
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
			case <-ctx.Done():
				return
			}
			if err := sweep(ctx, step); err != nil && ctx.Err() == nil {
				log.Warn(ctx, "dedupe: expired records could not be deleted", warn.Err(err))
			}
		}
	}()
	return func() {
		cancel()
		<-done
	}
}

func sweep(ctx context.Context, step Step) (err error) {
	for more := true; more && err == nil && ctx.Err() == nil; {
		stepCtx, cancel := context.WithTimeout(ctx, stepTimeout)
		more, err = step(stepCtx)
		cancel()
	}
	return err
}
