package dedupetest

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/grpcguard/grpcguard/dedupe"
)

// Context returns a context in which a test can call a handler directly, as if it ran under
// key. dedupe.DerivedKey gives what it gives in production, dedupe.CheckLease passes, and
// pgstore.Commit only commits. Nothing is stored, so a second call runs the handler again, as
// a rerun would. The context ends with the test.
func Context(t testing.TB, key dedupe.Key) context.Context {
	t.Helper()
	return enter(t, key, dedupe.NoRetention{}, long)
}

// LostLeaseContext is Context for a handler that was paused, and whose key has been taken over
// meanwhile. The context is live, but dedupe.CheckLease returns dedupe.ErrNotOwner, and
// pgstore.Commit rolls back and returns the same.
func LostLeaseContext(t testing.TB, key dedupe.Key) context.Context {
	t.Helper()
	ctx := enter(t, key, takenOver{}, 4*short)
	for dedupe.CheckLease(ctx) == nil {
		time.Sleep(short / 5)
	}
	return ctx
}

// takenOver is a store that answers every renewal as if another owner had the key.
type takenOver struct{ dedupe.NoRetention }

func (takenOver) Renew(context.Context, dedupe.Lease) error { return dedupe.ErrNotOwner }

// enter calls dedupe.Do with work that blocks until the test ends, and returns the context that the work got.
func enter(t testing.TB, key dedupe.Key, store dedupe.Store, lease time.Duration) context.Context {
	t.Helper()
	d, err := dedupe.New(store, dedupe.Config{Lease: lease, WorkTimeout: long, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = d.Close() }) // It waits for the work, which ends with the test's context.

	test, began, failed := t.Context(), make(chan context.Context), make(chan error, 1)
	go func() {
		_, err := dedupe.Do(test, d, dedupe.Call[string]{Key: key, Codec: dedupe.Raw[string]{}}, func(ctx context.Context) (string, error) {
			began <- ctx
			<-test.Done()
			return "", nil
		})
		failed <- err
	}()
	select {
	case ctx := <-began:
		return ctx
	case err := <-failed:
		t.Fatal(err)
		return nil
	}
}
