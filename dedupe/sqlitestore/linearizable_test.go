package sqlitestore_test

import (
	"path/filepath"
	"testing"

	"github.com/grpcguard/grpcguard/dedupe/internal/storetest"
)

func TestHistoriesAreLinearizable(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "records.db")
	must(t, storetest.CheckLinearizable(t.Context(), open(t, path), open(t, path), open(t, path)))
}

func TestEndingALeaseAgainKeepsItsEnd(t *testing.T) {
	storetest.WantEndedLeaseFixed(t, open(t, filepath.Join(t.TempDir(), "records.db")))
}
