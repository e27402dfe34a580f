package pgstore_test

import (
	"testing"

	"github.com/grpcguard/grpcguard/dedupe/internal/storetest"
)

func TestHistoriesAreLinearizable(t *testing.T) {
	t.Parallel()
	url := databaseURL()
	must(t, storetest.CheckLinearizable(t.Context(), connect(t, url).open(), connect(t, url).open(), connect(t, url).open()))
}

func TestEndingALeaseAgainKeepsItsEnd(t *testing.T) {
	storetest.WantEndedLeaseFixed(t, connect(t, databaseURL()).open())
}
