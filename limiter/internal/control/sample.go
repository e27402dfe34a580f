package control

import (
	"maps"
	"math"
)

const (
	// A change in latency of this many standard errors is more than chance. Likely is enough for
	// one question, such as a test's. What is asked of every sample must be sure.
	likelyErrors, sureErrors = 2, 3
	// leastOverlap is the weight that two samples' common classes must have. Two samples of 16 calls have 8 at most.
	leastOverlap = 3
	// leastTimeShare is the share of the later sample's time that they must have taken.
	leastTimeShare = 0.25
	// leastUseful is the weight of useful calls below which their share means nothing.
	leastUseful = 0.5
)

// Class groups the calls whose latencies can be compared from one sample to the next. A fair queue
// changes the mix of calls whenever the limit changes, and so would a plain mean of their latencies.
type Class struct {
	Priority int8
	// Caller is empty for the callers who have only one call under way, since most never come again.
	Caller string
	// Timeout is the order of magnitude of the time that the caller allows.
	Timeout int8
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

// blend adds to each class what another sample at no greater latency knows of it, with at most equal weight.
func (s Sample) blend(other Sample) Sample {
	s.Classes = maps.Clone(s.Classes)
	for class, t := range s.Classes {
		if o, ok := other.Classes[class]; ok {
			k := min(t.Calls/o.Calls, 1)
			s.Classes[class] = t.plus(Tally{k * o.Calls, k * o.Useful, k * o.Lost, k * o.Sum, k * o.Squares})
		}
	}
	return s
}

// change is how a sample differs from an earlier one.
type change struct {
	load, latency, useful float64 // ratios; useful is that of the shares of calls that ended in time
	likely, sure          bool    // The change in latency is more than chance.
	// alike is set if the samples have enough classes in common. If not, latency compares their plain means.
	alike bool
}

// since compares each class with its earlier self, as a price index does with the goods in a basket.
func (s Sample) since(earlier Sample) change {
	var b basket
	var useful, wasUseful, time float64
	for class, now := range s.Classes {
		if then, ok := earlier.Classes[class]; ok {
			weight := b.add(now, then)
			if time += now.Sum; now.Useful+now.Lost > 0 && then.Useful+then.Lost > 0 {
				useful, wasUseful = useful+weight*now.usefulShare(), wasUseful+weight*then.usefulShare()
			}
		}
	}
	all := s.total()
	c := change{load: s.Load / earlier.Load, useful: 1, alike: b.weight >= leastOverlap && time >= all.Sum*leastTimeShare}
	if c.alike && useful+wasUseful >= leastUseful {
		c.useful = useful / max(wasUseful, instant)
	}
	if !c.alike {
		b = basket{}
		b.add(all, earlier.total())
	}
	c.latency = max(b.now, instant) / max(b.then, instant)
	errors := math.Abs(b.now-b.then) / max(math.Sqrt(b.variance), instant)
	c.likely, c.sure = errors > likelyErrors, errors > sureErrors
	return c
}

// basket is a weighted sum of mean latencies, now and then, and the variance of the difference.
type basket struct{ weight, now, then, variance float64 }

// add weighs a class by the precision of its difference, and returns that weight.
func (b *basket) add(now, then Tally) float64 {
	weight := now.Calls * then.Calls / (now.Calls + then.Calls)
	// If nothing has changed, both tallies come from one distribution, so their variance is pooled.
	*b = basket{b.weight + weight, b.now + weight*now.mean(), b.then + weight*then.mean(), b.variance + weight*now.plus(then).variance()}
	return weight
}

// slower and faster report a change in latency that is both real and large enough to matter.
func (c change) slower() bool { return c.sure && c.latency >= margin }
func (c change) faster() bool { return c.sure && c.latency <= 1/margin }

// fell reports that a cut lowered latency. It may do so only a little, if the queue sheds quick calls and keeps slow ones.
func (c change) fell() bool { return c.likely && c.latency < 1/margin || c.sure && c.latency < hair }

// lossy reports that many calls are lost which used to end in time.
func (c change) lossy() bool { return c.useful < 1/rise }
