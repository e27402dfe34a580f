package control

import "math"

const (
	// noFall is a ratio of two latencies that is as good as 1, and margin the least that matters.
	noFall, margin = 0.97, 1.2
	// rise is the ratio of two loads, or of two latencies, that counts as a step up.
	rise = 1.5
	// A change in latency of this many standard errors is more than chance. Likely is enough for
	// one question, such as a test's. What is asked of every sample must be sure.
	likelyErrors, sureErrors = 2, 3
	// leastOverlap is the weight, as basket.add gives it, that two samples' common classes must have: that of 6 calls in each.
	leastOverlap = 3
	// leastTimeShare is the share of the later sample's time that they must have taken.
	leastTimeShare = 0.25
	// leastUseful is the weight of useful calls below which their share means nothing.
	leastUseful = 0.5
	// implausible is the most that a change in the mix of calls adds to a backlog's effect on latency.
	implausible = 2
)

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
	c := change{load: s.Load / earlier.Load, useful: 1, alike: rounded(b.weight) >= leastOverlap && time >= all.Sum*leastTimeShare}
	if c.alike && useful+wasUseful >= leastUseful {
		c.useful = rounded(useful / max(wasUseful, instant))
	}
	if !c.alike {
		b = basket{}
		b.add(all, earlier.total())
	}
	c.latency = rounded(max(b.now, instant) / max(b.then, instant))
	errors := rounded(math.Abs(b.now-b.then) / max(math.Sqrt(b.variance), instant))
	c.likely, c.sure = errors > likelyErrors, errors > sureErrors
	return c
}

// rounded drops the last digits of a sum over a map, which depend on the order and must not decide a tie.
func rounded(x float64) float64 { return float64(float32(x)) }

// basket is a weighted sum of mean latencies, now and then, and the variance of the difference.
type basket struct{ weight, now, then, variance float64 }

// add weighs a class by the precision of its difference, and returns that weight.
func (b *basket) add(now, then Tally) float64 {
	weight := now.Calls * then.Calls / (now.Calls + then.Calls)
	// If nothing has changed, both tallies come from one distribution, so their variance is pooled.
	*b = basket{b.weight + weight, b.now + weight*now.mean(), b.then + weight*then.mean(), b.variance + weight*now.plus(then).variance()}
	return weight
}

// A trend is how latency has moved with the load.
type trend int

const (
	unclear   trend = iota
	rising          // Both have risen, as they do behind a bottleneck.
	level           // The load has risen and latency has not, or the load has fallen.
	otherWork       // The calls are not like the earlier ones. A backlog can't slow them by more than it adds load.
)

func (c change) trend() trend {
	switch {
	case !c.alike, c.sure && c.latency > implausible*c.load:
		return otherWork
	case c.load >= rise && c.slower():
		return rising
	case c.load >= rise && c.latency < margin, c.load <= 1/rise:
		return level
	}
	return unclear
}

// slower and faster report a change in latency that is both real and large enough to matter.
func (c change) slower() bool { return c.sure && c.latency >= margin }
func (c change) faster() bool { return c.sure && c.latency <= 1/margin }

// fell reports that a cut lowered latency. It may do so only a little, if the queue sheds quick calls and keeps slow ones.
func (c change) fell() bool { return c.likely && c.latency < 1/margin || c.sure && c.latency < noFall }

// lossy reports that many calls are lost which used to end in time.
func (c change) lossy() bool { return c.useful < 1/rise }
