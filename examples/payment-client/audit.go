package main

import (
	"errors"
	"fmt"
	"slices"
)

// audit compares what the client was told with what the ledger holds. An acknowledged order must
// have exactly its charge, and one that was "not charged" must have none. One that "may have been
// charged" can have one or none, since its handler may still be running when the ledger is read.
type audit struct {
	orders, charges int
	doubled         int // orders with more than one charge
	missing         int // orders whose acknowledged charge is not in the ledger
	unexpected      int // orders that were charged, though the client was sure that they were not

	inDoubt, inDoubtCharged int // orders whose fate the client never learnt, and those of them in the ledger
}

// newAudit takes the calls, of which several may be for one order, and the result of readLedger.
func newAudit(calls []order, charged map[string][]string) audit {
	missing, acknowledged, mayBeCharged := map[string]bool{}, map[string]bool{}, map[string]bool{}
	for _, o := range calls {
		acknowledged[o.name] = acknowledged[o.name] || o.err == nil
		mayBeCharged[o.name] = mayBeCharged[o.name] || o.err == nil || mayHaveCharged(o.err)
		if o.err == nil && !slices.Contains(charged[o.name], o.chargeID) {
			missing[o.name] = true
		}
	}
	a := audit{orders: len(mayBeCharged), missing: len(missing)}
	for name, ids := range charged {
		a.charges += len(ids)
		if len(ids) > 1 {
			a.doubled++
		}
		if !mayBeCharged[name] {
			a.unexpected++
		}
	}
	for name, may := range mayBeCharged {
		if may && !acknowledged[name] {
			a.inDoubt++
			a.inDoubtCharged += min(1, len(charged[name]))
		}
	}
	return a
}

func (a audit) describe() []string {
	lines := []string{a.String()}
	if a.inDoubt > 0 {
		lines = append(lines, fmt.Sprintf("it holds %d of the %d that may have been charged", a.inDoubtCharged, a.inDoubt))
	}
	if a.err() == nil {
		lines = append(lines, "OK: the ledger agrees with what every caller was told")
	}
	return lines
}

func (a audit) String() string {
	return fmt.Sprintf("%d orders, %d charges: %d charged twice, %d missing, %d unexpected", a.orders, a.charges, a.doubled, a.missing, a.unexpected)
}

func (a audit) err() error {
	if a.doubled+a.missing+a.unexpected > 0 {
		return errors.New("the ledger does not match the orders")
	}
	return nil
}
