package storetest

import (
	"testing"
	"time"

	"github.com/grpcguard/grpcguard/dedupe"
)

// WantEndedLeaseFixed checks that ending a lease twice leaves its end where it was. A store
// whose readers take the time before their snapshot needs that to be linearizable.
func WantEndedLeaseFixed(t *testing.T, store dedupe.Store) {
	claim := Claim("k")
	_, err := store.Claim(t.Context(), claim)
	Must(t, err)
	claim.Duration = 0
	var ends []time.Time
	for range 2 {
		Must(t, store.Renew(t.Context(), claim.Lease))
		for unresolved, err := range store.ListUnknown(t.Context()) {
			Must(t, err)
			ends = append(ends, unresolved.Since)
		}
	}
	if len(ends) != 2 || !ends[0].Equal(ends[1]) {
		t.Errorf("the lease ended at %v, want the same time twice", ends)
	}
}
