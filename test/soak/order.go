//go:build unix

package main

import (
	"errors"
	"fmt"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/grpcguard/grpcguard/interceptors/retry"
	"github.com/grpcguard/grpcguard/internal/refusal"
)

// orderLabel ties a row of the ledger to its order, whatever key it was charged under.
const orderLabel = "order"

// order is one purchase, and all that its callers were told.
type order struct {
	name, key string
	card      card
	answers   []answer
	unsettled bool // It was unknown when the faults ended.
}

// card is how the processor treats an order.
type card int

const (
	goodCard    card = iota
	badCard          // It is declined.
	failingCard      // The processor takes the money and then fails, so only Recover can acknowledge it.
)

var tokens = [...]string{goodCard: "tok_visa", badCard: "tok_declined", failingCard: "tok_charge_then_fail"}

// answer is how one call ended.
type answer struct {
	chargeID string
	replayed bool
	err      error
}

// state is what a caller may believe. A later one outweighs an earlier.
type state int

const (
	didNotRun state = iota
	unknown
	declined
	acknowledged
	states
)

func (o *order) state() (s state) {
	for _, a := range o.answers {
		s = max(s, a.state())
	}
	return s
}

func (a answer) state() state {
	failure, ok := errors.AsType[*retry.Error](a.err)
	switch {
	case a.err == nil:
		return acknowledged
	case ok && !failure.MayHaveRun:
		return didNotRun
	case a.reason() == "" && status.Code(a.err) == codes.FailedPrecondition:
		return declined
	default:
		return unknown
	}
}

// reason is empty unless the guards refused the last attempt.
func (a answer) reason() refusal.Reason {
	if failure, ok := errors.AsType[*retry.Error](a.err); ok {
		return refusal.Reason(failure.Reason)
	}
	return ""
}

// excused reports whether a fault or the order's card explains the answer. Neither explains KEY_REUSED, for one.
func (o *order) excused(a answer) bool {
	switch status.Code(a.err) {
	case codes.OK:
		return o.card != badCard
	case codes.FailedPrecondition:
		return o.card == badCard && a.state() == declined
	case codes.Unavailable, codes.DeadlineExceeded, codes.Canceled, codes.Aborted:
		return true
	default:
		return a.reason() == refusal.OutcomeUnknown
	}
}

func (o *order) String() string {
	told := make([]string, len(o.answers))
	for i, a := range o.answers {
		if told[i] = a.chargeID; a.err != nil {
			told[i] = a.err.Error()
		}
	}
	return fmt.Sprintf("%s was told [%s]", o.name, strings.Join(told, "; "))
}
