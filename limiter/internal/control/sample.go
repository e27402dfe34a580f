package control

import (
	"maps"
	"math"
)

// maxKeptClasses bounds a sample that takes in the classes of earlier ones.
const maxKeptClasses = 64

// Class groups the calls whose latencies can be compared from one sample to the next. A fair queue
// changes the mix of calls whenever the limit changes, and so would a plain mean of their latencies.
type Class struct {
	Priority int8
	// Caller is empty for the callers who have only one call under way, since most never come again.
	Caller string
	// TimeoutBits is the length in bits of the time that the caller allows, which tells the impatient from the rest.
	TimeoutBits int8
}

// Tally sums up some calls. Times are in seconds.
type Tally struct {
	Calls        float64
	Useful, Lost float64 // the calls that have ended in time, and after their deadlines
	Sum, Squares float64 // of the latencies
}

func (t Tally) plus(o Tally) Tally {
	return Tally{t.Calls + o.Calls, t.Useful + o.Useful, t.Lost + o.Lost, t.Sum + o.Sum, t.Squares + o.Squares}
}

func (t Tally) mean() float64        { return t.Sum / t.Calls }
func (t Tally) usefulShare() float64 { return t.Useful / (t.Useful + t.Lost) }
func (t Tally) variance() float64    { return max(t.Squares/t.Calls-t.mean()*t.mean(), 0) }

// Sample is what one round of calls showed.
type Sample struct {
	Classes map[Class]Tally
	// Load is the mean weight in flight when the calls were admitted.
	Load float64
	// Slowest is the longest latency, as far as is known.
	Slowest float64
	// At is the time now, in seconds, and InFlight the weight in flight.
	At       float64
	InFlight int
	// Offered and Served are the weight that arrived, and that ended in time, in each second of the round.
	// Offered is the lower of its early and its late rate, so that one burst does not look like lasting demand.
	Offered, Served float64
	// Waited is set if some call found no room.
	Waited bool
	// Partial is set if calls are still running. They count with their age, so latency is at least what it seems.
	Partial bool
}

func (s Sample) total() (all Tally) {
	for _, t := range s.Classes {
		all = all.plus(t)
	}
	return all
}

// latency is the mean. It is never zero.
func (s Sample) latency() float64 { return max(s.total().mean(), instant) }

// testTime is about how long a test would take: until the slowest call has ended, at the load that there is now.
func (s Sample) testTime() float64 { return s.Slowest * max(float64(s.InFlight)/s.Load, 1) }

// instant stands in for a latency of zero, which a coarse clock can give.
const instant = 1e-9

// noise is the variance of latency within the classes, over the squared mean.
func (s Sample) noise() float64 {
	var calls, spread float64
	for _, t := range s.Classes {
		calls, spread = calls+t.Calls, spread+t.Calls*t.variance()
	}
	return spread / calls / math.Pow(s.latency(), 2)
}

// blend adds what an earlier sample at no greater latency knows of each class, with at most equal weight.
func (s Sample) blend(earlier Sample) Sample {
	s.Classes = maps.Clone(s.Classes)
	for class, then := range earlier.Classes {
		if now, ok := s.Classes[class]; ok {
			k := min(now.Calls/then.Calls, 1)
			s.Classes[class] = now.plus(Tally{k * then.Calls, k * then.Useful, k * then.Lost, k * then.Sum, k * then.Squares})
		} else if len(s.Classes) < maxKeptClasses {
			s.Classes[class] = then
		}
	}
	return s
}
