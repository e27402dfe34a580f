package main

import (
	"testing"

	"github.com/grpcguard/grpcguard/interceptors/retry"
)

func TestAudit(t *testing.T) {
	paid := order{name: "a", chargeID: "1"}
	inDoubt := order{name: "a", err: &retry.Error{MayHaveRun: true}}
	refused := order{name: "a", err: &retry.Error{}}
	for name, c := range map[string]struct {
		calls []order
		ids   []string
		want  audit
		ok    bool
	}{
		"once":                     {[]order{paid, paid}, []string{"1"}, audit{orders: 1, charges: 1}, true},
		"twice":                    {[]order{paid}, []string{"1", "2"}, audit{orders: 1, charges: 2, doubled: 1}, false},
		"never":                    {[]order{paid}, nil, audit{orders: 1, missing: 1}, false},
		"under another id":         {[]order{paid}, []string{"2"}, audit{orders: 1, charges: 1, missing: 1}, false},
		"in doubt and charged":     {[]order{inDoubt}, []string{"1"}, audit{orders: 1, charges: 1, inDoubt: 1, inDoubtCharged: 1}, true},
		"in doubt, charged twice":  {[]order{inDoubt}, []string{"1", "2"}, audit{orders: 1, charges: 2, doubled: 1, inDoubt: 1, inDoubtCharged: 1}, false},
		"in doubt, then settled":   {[]order{inDoubt, paid}, []string{"1"}, audit{orders: 1, charges: 1}, true},
		"refused":                  {[]order{refused}, nil, audit{orders: 1}, true},
		"in doubt and not charged": {[]order{inDoubt}, nil, audit{orders: 1, inDoubt: 1}, true},
		"refused but charged":      {[]order{refused}, []string{"1"}, audit{orders: 1, charges: 1, unexpected: 1}, false},
		"never ordered":            {nil, []string{"1"}, audit{charges: 1, unexpected: 1}, false},
	} {
		charged := map[string][]string{}
		if c.ids != nil {
			charged["a"] = c.ids
		}
		if got := newAudit(c.calls, charged); got != c.want || (got.err() == nil) != c.ok {
			t.Errorf("%s: got %v (%v), want %v", name, got, got.err(), c.want)
		}
	}
}
