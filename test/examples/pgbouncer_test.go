//go:build unix && pgbouncer

// `make test-pgbouncer` runs the tests that have PgBouncer in their names.

package examples_test

import (
	"strings"
	"testing"

	"github.com/grpcguard/grpcguard/internal/testkit/testserver"
)

func TestReplicasBehindPgBouncer(t *testing.T) {
	t.Parallel()
	bouncer := testserver.For(t, testserver.For(t, testserver.StartPostgres).StartBouncer)
	f := newFleet(t, bouncer.Process, strings.TrimSuffix(bouncer.URL("postgres"), "?sslmode=disable"))
	a, b := f.replica(), f.replica()
	onA, onB := dialDefault(t, a.Addr).chargeOrders(a.ctx), dialDefault(t, b.Addr).chargeOrders(b.ctx)
	a.wantLedger(chargeIDs(t, onA()))
	b.wantLedger(chargeIDs(t, onB()))
	lacks(t, a.Log()+b.Log(), "SQLSTATE")
}
