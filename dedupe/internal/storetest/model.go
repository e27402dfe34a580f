package storetest

import (
	"fmt"

	"github.com/anishathalye/porcupine"

	"github.com/grpcguard/grpcguard/dedupe"
)

type stepKind string

const (
	stepClaim    stepKind = "claim"
	stepTakeOver stepKind = "take over"
	stepRenew    stepKind = "renew"
	stepGiveUp   stepKind = "give up" // A Renew with a Duration of zero.
	stepComplete stepKind = "complete"
	stepRelease  stepKind = "release"
	stepGet      stepKind = "get"
	stepForget   stepKind = "forget"
	stepList     stepKind = "list" // What one ListUnknown says of one key.
)

// step is one call on one key. Owners and fingerprints are short, so that a history reads well.
type step struct {
	kind        stepKind
	owner       uint16
	fingerprint byte
	outcome     string
}

// record is the model's state for one key.
type record struct {
	state       dedupe.State
	owner       uint16
	fingerprint byte
	outcome     string
}

// answer is what a step returned.
type answer struct {
	record           record
	notOwner, listed bool
}

// apply is dedupe.Store's contract for one key whose leases and TTLs do not run out.
func (r record) apply(s step) (record, answer) {
	switch s.kind {
	case stepClaim, stepTakeOver:
		if r.state == dedupe.StateAbsent || s.kind == stepTakeOver && r.state == dedupe.StateUnknown && r.fingerprint == s.fingerprint {
			r = record{state: dedupe.StateRunning, owner: s.owner, fingerprint: s.fingerprint}
		}
		return r, answer{record: r}
	case stepGet:
		return r, answer{record: r}
	case stepList:
		return r, answer{listed: r.state == dedupe.StateUnknown}
	case stepForget:
		return record{}, answer{}
	}
	switch {
	case r.state == dedupe.StateAbsent || r.owner != s.owner:
		return r, answer{notOwner: true}
	case r.state == dedupe.StateDone:
	case s.kind == stepRenew:
		r.state = dedupe.StateRunning
	case s.kind == stepGiveUp:
		r.state = dedupe.StateUnknown
	case s.kind == stepComplete:
		r.state, r.outcome = dedupe.StateDone, s.outcome
	case s.kind == stepRelease:
		r = record{}
	}
	return r, answer{}
}

var model = porcupine.Model{
	Init: func() any { return record{} },
	Step: func(state, input, output any) (bool, any) {
		next, want := state.(record).apply(input.(step))
		return want == output.(answer), next
	},
}

func describe(history []porcupine.Operation) (text []byte) {
	for _, op := range history {
		text = fmt.Appendf(text, "\n%4d to %4d, client %d: %v gave %+v", op.Call, op.Return, op.ClientId, op.Input, op.Output)
	}
	return text
}
