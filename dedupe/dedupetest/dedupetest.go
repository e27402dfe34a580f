// Package dedupetest checks that a dedupe.Store keeps the rules that a dedupe.Deduper
// relies on. Every store in this module passes it, and so should yours:
//
//	func TestStore(t *testing.T) {
//		dedupetest.Run(t, func(t *testing.T) dedupe.Store { return openMyStore(t) })
//	}
//
// The suite runs on the real clock, because a database's clock cannot be faked, and takes some seconds.
//
// For the tests of your handlers, [Context] and [LostLeaseContext] stand in for a keyed call.
package dedupetest

import (
	"crypto/rand"
	"testing"
	"time"

	"github.com/grpcguard/grpcguard/dedupe"
)

const (
	// A lease or TTL of long never ends during a test. Tests wait for one of short to end.
	long  = time.Hour
	short = 50 * time.Millisecond
	// patience is how long a test waits for something that must happen.
	patience = 30 * time.Second
)

// Run runs the suite as parallel subtests of t. Each calls open once, and open must close its
// store with t.Cleanup. The stores may share a database, which need not be empty.
func Run(t *testing.T, open func(t *testing.T) dedupe.Store) {
	for _, test := range append(protocolTests, stepTests...) {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			test.run(&suite{T: t, store: open(t), caller: rand.Text()})
		})
	}
}

type test struct {
	name string
	run  func(*suite)
}

type suite struct {
	*testing.T
	store  dedupe.Store
	caller string // Keeps this test's records apart from all others.
}

func (s *suite) key(name string) dedupe.Key {
	return dedupe.Key{Caller: s.caller, Method: "/dedupetest", Name: name}
}

// request returns a claim with a new owner.
func (s *suite) request(name string, lease, ttl time.Duration) dedupe.Claim {
	key := s.key(name)
	claim := dedupe.Claim{Key: key, Fingerprint: dedupe.Fingerprint{1}, Lease: dedupe.Lease{ID: key.ID(), Duration: lease, TTL: ttl}}
	_, _ = rand.Read(claim.Owner[:]) // It never fails.
	return claim
}

// own claims a key, and fails the test unless the claim wins.
func (s *suite) own(name string, lease, ttl time.Duration) dedupe.Claim {
	s.Helper()
	claim := s.request(name, lease, ttl)
	if record := s.claim(claim); record.Owner != claim.Owner {
		s.Fatalf("a claim on a free key lost to %+v", record)
	}
	return claim
}

func (s *suite) claim(claim dedupe.Claim) dedupe.Record {
	s.Helper()
	record, err := s.store.Claim(s.Context(), claim)
	s.must(err)
	return record
}

func (s *suite) get(id dedupe.ID) dedupe.Record {
	s.Helper()
	record, err := s.store.Get(s.Context(), id)
	s.must(err)
	return record
}

// want checks that record belongs to claim, and is in the given state.
func (s *suite) want(record dedupe.Record, claim dedupe.Claim, state dedupe.State, outcome string) {
	s.Helper()
	if record.State != state || record.Owner != claim.Owner || record.Fingerprint != claim.Fingerprint ||
		record.Format != dedupe.Format || string(record.Outcome) != outcome {
		s.Fatalf("got a %v record of format %d, owner %x, fingerprint %x, outcome %.40q\nwant a %v record of format %d, owner %x, fingerprint %x, outcome %.40q",
			record.State, record.Format, record.Owner, record.Fingerprint, record.Outcome,
			state, dedupe.Format, claim.Owner, claim.Fingerprint, outcome)
	}
}

// await waits until the store's clock has moved a record to state.
func (s *suite) await(id dedupe.ID, state dedupe.State) {
	s.Helper()
	for start := time.Now(); s.get(id).State != state; time.Sleep(short / 5) {
		if time.Since(start) > patience {
			s.Fatalf("the record is still %v, want %v", s.get(id).State, state)
		}
	}
}

func (s *suite) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}
