package dedupe_test

import (
	"testing"

	"github.com/grpcguard/grpcguard/dedupe"
	"github.com/grpcguard/grpcguard/dedupe/internal/storetest"
)

func TestMemoryHistoriesAreLinearizable(t *testing.T) {
	for range 10 { // Steps in memory are so short that few of them overlap.
		storetest.Must(t, storetest.CheckLinearizable(t.Context(), newMemoryStore(t, dedupe.MemoryConfig{})))
	}
}
