package storetest

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/grpcguard/grpcguard/dedupe"
)

// Server is the process behind a shared store.
type Server interface {
	Start() error
	Crash()
}

// Outages crashes and restarts server under two replicas, each with a store from open.
func Outages(t *testing.T, server Server, open func(*testing.T) dedupe.Store) {
	one, two := Deduper(t, open(t), dedupe.Config{}), Deduper(t, open(t), dedupe.Config{})
	// wantReply retries as a client would, for as long as the store is unavailable.
	wantReply := func(t *testing.T, d *dedupe.Deduper, name string, want dedupe.Result[string]) {
		t.Helper()
		var got dedupe.Result[string]
		var err error
		Eventually(t, func() error {
			if got, err = dedupe.Do(t.Context(), d, Call(name), Reply("ran")); errors.Is(err, dedupe.ErrStoreUnavailable) {
				return err
			}
			return nil
		})
		if err != nil || got != want {
			t.Errorf("got %+v, %v; want %+v", got, err, want)
		}
	}

	t.Run("down at the claim, nothing runs, and service resumes", func(t *testing.T) {
		server.Crash()
		if got, err := dedupe.Do(t.Context(), one, Call("refused"), Reply("ran")); !errors.Is(err, dedupe.ErrStoreUnavailable) || got.Value != "" {
			t.Errorf("got %+v, %v; want ErrStoreUnavailable", got, err)
		}
		Must(t, server.Start())
		wantReply(t, one, "refused", dedupe.Result[string]{Value: "ran"})
	})

	t.Run("down at completion, the caller gets its reply and a later duplicate the replay", func(t *testing.T) {
		got, err := dedupe.Do(t.Context(), one, Call("interrupted"), func(context.Context) (string, error) {
			server.Crash()
			return "paid", nil
		})
		if err != nil || got.Value != "paid" {
			t.Errorf("got %+v, %v", got, err)
		}
		time.Sleep(300 * time.Millisecond) // For a background try to fail too.
		Must(t, server.Start())
		wantReply(t, two, "interrupted", dedupe.Result[string]{Value: "paid", Replayed: true})
	})

	t.Run("completed records replay after a crash", func(t *testing.T) {
		for i := range 20 {
			wantReply(t, one, fmt.Sprint(i), dedupe.Result[string]{Value: "ran"})
		}
		server.Crash()
		Must(t, server.Start())
		for i := range 20 {
			wantReply(t, two, fmt.Sprint(i), dedupe.Result[string]{Value: "ran", Replayed: true})
		}
	})
}
