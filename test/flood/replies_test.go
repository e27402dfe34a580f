//go:build flood

package flood_test

import (
	"context"
	"runtime"
	"runtime/metrics"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/metadata"

	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/interceptors"
	"github.com/grpcguard/grpcguard/interceptors/caller"
	"github.com/grpcguard/grpcguard/interceptors/concurrency"
	"github.com/grpcguard/grpcguard/internal/testkit/grpctest"
	"github.com/grpcguard/grpcguard/internal/wire"
)

// peakHeap returns the most bytes that the heap held while f ran, garbage included.
func peakHeap(f func()) (peak uint64) {
	runtime.GC()
	done := make(chan struct{})
	go func() { defer close(done); f() }()
	sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	for tick := time.Tick(time.Millisecond); ; {
		select {
		case <-done:
			return peak
		case <-tick:
			metrics.Read(sample)
			peak = max(peak, sample[0].Value.Uint64())
		}
	}
}

// largeReplies sends 500 calls at once to a server that runs 8, and whose replies take 4 MB.
func largeReplies(t *testing.T, keyOf func(i int) string) (peak uint64) {
	store, err := dedupe.NewMemoryStore(dedupe.MemoryConfig{})
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close() //nolint:errcheck // It always returns nil.
	guard, err := interceptors.NewServer(store, caller.SingleTenant(), interceptors.ServerConfig{
		Concurrency: concurrency.Config{MaxInFlight: 8}, Dedupe: dedupe.Config{MaxWait: 3 * time.Second},
	})
	if err != nil {
		t.Fatal(err)
	}
	defer guard.Close() //nolint:errcheck // Every call has ended.
	client := grpctest.Start(t, grpctest.Service{Unary: func(context.Context, *grpctest.Message) (*grpctest.Message, error) {
		time.Sleep(1100 * time.Millisecond) // Longer than a call may queue.
		return &grpctest.Message{Data: make([]byte, 4_000_000)}, nil
	}}, guard.Options()...).Client()

	var served atomic.Int64
	peak = peakHeap(func() {
		var calls sync.WaitGroup
		for i := range 500 {
			calls.Go(func() {
				if _, err := client.Required(metadata.AppendToOutgoingContext(t.Context(), wire.KeyHeader, keyOf(i)), &grpctest.Message{}); err == nil {
					served.Add(1)
				}
			})
		}
		calls.Wait()
	})
	if t.Logf("%d calls served, at a peak of %d MB", served.Load(), peak/1e6); served.Load() < 8 {
		t.Error("too few calls were served")
	}
	return peak
}

func TestDuplicatesOfALargeReplyTakeNoMoreMemoryThanDistinctKeys(t *testing.T) {
	distinct := largeReplies(t, strconv.Itoa)
	if duplicates := largeReplies(t, func(int) string { return "k" }); duplicates > 2*distinct {
		t.Error("the duplicates took more than twice the memory")
	}
}
