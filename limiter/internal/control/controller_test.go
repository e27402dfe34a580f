package control

import (
	"slices"
	"testing"
)

// steady is a round of 100 calls of one class, which all took the given time while others waited.
func steady(load, latency float64) Sample {
	return Sample{
		Classes: map[Class]Tally{{}: calls(100, latency)}, Load: load, InFlight: int(load), Slowest: latency,
		Offered: load / latency, Served: load / latency, Waited: true, At: 1000,
	}
}

func calls(n, latency float64) Tally {
	return Tally{Calls: n, Useful: n, Sum: n * latency, Squares: n * latency * latency}
}

func (s Sample) with(change func(*Sample)) Sample {
	change(&s)
	return s
}

func surging(s *Sample) { s.Offered *= 10; s.InFlight *= 2 }
func partial(s *Sample) { s.Partial = true }
func idle(s *Sample)    { s.Waited = false }

func lost(s *Sample) {
	t := s.Classes[Class{}]
	t.Useful, t.Lost = 0, t.Calls
	s.Classes[Class{}] = t
}

// step is a sample, and the state that it must leave.
type step struct {
	sample Sample
	phase  phase
	firm   bool
	limit  int
}

// found is how a limit of 12 is found for 8 workers of 20 ms.
var found = []step{
	{steady(8, 0.02), watching, false, 32},
	{steady(32, 0.08), trying, false, 8},
	{steady(8, 0.02), probing, true, 4},
	{steady(4, 0.02), holding, true, 12},
}

func after(first []step, rest ...step) []step { return slices.Concat(first, rest) }

func TestController(t *testing.T) {
	for name, steps := range map[string][]step{
		"healthy growth": {
			{steady(8, 1), watching, false, 32},
			{steady(32, 1), watching, false, 64},
			{steady(64, 1).with(idle), watching, false, 64},
		},
		"slower work": {
			{steady(8, 0.1), watching, false, 32},
			{steady(9, 5).with(idle), watching, false, 32},
			{steady(400, 5), watching, false, 64},
		},
		"a new caller with slow calls": {
			{steady(8, 0.01), watching, false, 32},
			{steady(30, 0.01).with(surging).with(func(s *Sample) { s.Classes[Class{Caller: "slow"}] = calls(100, 2) }), watching, false, 64},
		},
		"a backlog of slow calls takes three rises": {
			{steady(10, 1), watching, false, 32},
			{steady(15, 1.5), watching, false, 60},
			{steady(24, 2.4), watching, false, 96},
			{steady(36, 3.6), trying, true, 24},
			{steady(24, 2.4), probing, true, 10},
			{steady(10, 1), probing, true, 5},
			{steady(5, 1), holding, true, 15},
		},
		"work that slows steadily is tested once": {
			{steady(10, 1), watching, false, 32},
			{steady(15, 1.5), watching, false, 60},
			{steady(24, 2.4), watching, false, 96},
			{steady(36, 3.6), trying, true, 24},
			{steady(24, 3.7).with(partial), watching, false, 72},
			{steady(54, 5.4), watching, false, 144},
			{steady(81, 8.1), watching, false, 288},
			{steady(122, 12.2), watching, false, 488},
		},
		"a surge freezes the load before its calls end": {
			{steady(8, 1), watching, false, 32},
			{steady(40, 2).with(surging).with(partial), watching, true, 80},
			{steady(40, 5), watching, true, 80},
			{steady(80, 10), trying, true, 10},
		},
		"a surge of slower work is let go": {
			{steady(8, 1), watching, false, 32},
			{steady(40, 2).with(surging), watching, true, 80},
			{steady(80, 2), watching, false, 160},
		},
		"calls that begin to be lost are tested": {
			{steady(16, 0.5), watching, false, 32},
			{steady(160, 1).with(lost), trying, true, 2},
			{steady(2, 0.5), probing, true, 1},
		},
		"calls that were always lost are no evidence": {
			{steady(4, 0.5).with(lost), watching, false, 16},
			{steady(60, 0.5).with(lost), watching, false, 32},
		},
		"a backlog of quick calls takes one rise": found,
		"the capacity doubles": after(found,
			step{steady(12, 0.02), holding, true, 18},
			step{steady(18, 0.0225), holding, true, 24},
			step{steady(24, 0.03), checking, true, 12},
			step{steady(12, 0.02), holding, true, 24},
		),
		"the capacity halves": after(found,
			step{steady(12, 0.06), checking, true, 6},
			step{steady(6, 0.03), probing, true, 3},
			step{steady(3, 0.02), probing, true, 2},
			step{steady(2, 0.02), holding, true, 5},
		),
		"the work takes twice as long": after(found,
			step{steady(12, 0.06), checking, true, 6},
			step{steady(6, 0.04), probing, true, 3},
			step{steady(3, 0.04), holding, true, 9},
			step{steady(9, 0.045), holding, true, 12},
		),
		"light load changes nothing": after(found, step{steady(3, 0.2).with(idle), holding, true, 12}),
	} {
		t.Run(name, func(t *testing.T) {
			c := NewController(1, 10_000)
			for i, want := range steps {
				if c.Update(want.sample); c.phase != want.phase || c.Firm() != want.firm || c.Limit() != want.limit {
					t.Fatalf("step %d left phase %d, firm %v and limit %d; want %d, %v and %d", i, c.phase, c.Firm(), c.Limit(), want.phase, want.firm, want.limit)
				}
			}
		})
	}
}

func TestChangeComparesLikeWithLike(t *testing.T) {
	quick, slow := Class{Caller: "quick"}, Class{Caller: "slow"}
	before := Sample{Load: 10, Classes: map[Class]Tally{quick: calls(10, 0.01), slow: calls(90, 1)}}
	now := Sample{Load: 5, Classes: map[Class]Tally{quick: calls(90, 0.01), slow: calls(10, 1)}}
	if d := now.since(before); !d.alike || d.sure || d.latency < 0.99 || d.latency > 1.01 {
		t.Errorf("a change in the mix alone gave %+v", d)
	}
}
