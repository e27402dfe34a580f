package control

import "math"

const (
	// StartLimit is the limit before any sample.
	StartLimit = 16
	// growth is how much the limit grows after a round in which calls waited, while no bottleneck is known.
	growth = 2

	// margin is the least ratio of two latencies that means anything.
	margin = 1.2
	// hair is a ratio of two latencies that is as good as 1.
	hair = 0.97
	// rise is the ratio of two loads, or of two latencies, that counts as a step up.
	rise = 1.5
	// slowdown is a ratio of two latencies that needs explaining.
	slowdown = 2
	// surge is the demand, over the throughput, that a server which has slowed can't be expected to catch up with.
	surge = 2

	// A test that may shed takes backlogRises, since one slower dependency can look like two. After a surge it takes surgeRises.
	backlogRises, surgeRises = 3, 2
	// brief is the latency, in seconds, of calls so quick that the queue holds most of those that a test keeps back.
	brief = 0.5
	// leastTest is a limit below which a test would take many latencies to gather its calls.
	leastTest = 8
	// testSpacing is the time between tests, over what one may shed. A backlog of grossBacklog seconds is tested regardless.
	testSpacing, grossBacklog = 80, 10
	// retestAfter is the number of rounds after which lost calls are tested again, though a cut did not save them.
	retestAfter = 64

	// headroom is the limit over the bottleneck's capacity, and so latency over the unloaded one. It keeps the bottleneck busy.
	headroom = 1.5
	// gentleCut, cut and deepCut are what a test or a probe leaves of the load.
	gentleCut, cut, deepCut = 1 / rise, 0.5, 0.125
	// probeEvery is the number of rounds between two probes. A capacity that has changed is checked after probeSoon.
	probeEvery, probeSoon = 16, 3
	// slackRounds is how many rounds of light load end the hold.
	slackRounds = 32
)

type phase int

const (
	watching phase = iota // No bottleneck is known, and the limit follows demand.
	testing               // The limit is cut, to see whether latency falls with it.
	probing               // It does, and the limit is cut to find the unloaded latency.
	checking              // The limit is cut for one round, to see that neither has changed.
	holding               // The limit is headroom times the bottleneck's capacity.
)

// Controller takes samples and gives a limit.
type Controller struct {
	floor, ceiling int
	limit          int
	firm           bool
	phase          phase

	unloaded  Sample  // the last sample in which calls did not queue for a bottleneck, as far as is known
	previous  Sample  // while watching, the last that showed a change; after a cut, the one before it
	rises     int     // while watching, how many times in a row latency has risen with the load
	paidUntil float64 // the time that is used up by the price of tests
	slack     int     // while holding, how many rounds in a row the load has been below the limit
	due       int     // the rounds until the next probe, or until lost calls may be tested again
}

// NewController returns a controller whose limit stays from floor to ceiling.
func NewController(floor, ceiling int) *Controller {
	c := &Controller{floor: floor, ceiling: ceiling, paidUntil: -testSpacing}
	c.open(StartLimit)
	return c
}

// Limit returns the weight that may be in flight.
func (c *Controller) Limit() int { return c.limit }

// Firm reports whether there is evidence of a bottleneck. Without it the limit may delay calls, but not shed them.
func (c *Controller) Firm() bool { return c.firm }

// Delicate reports that the limit is cut so gently that its effect would not show if the mix of calls changed too.
func (c *Controller) Delicate() bool {
	return c.phase == testing && float64(c.limit) > c.previous.Load*cut+1
}

// Update takes the next sample.
func (c *Controller) Update(s Sample) {
	if c.previous.Classes == nil && !s.Partial {
		c.previous, c.unloaded = s, s
	}
	switch c.phase {
	case watching:
		c.watch(s)
	case testing:
		c.tested(s)
	case probing, checking:
		c.probed(s)
	case holding:
		c.hold(s)
	}
}

func (c *Controller) set(p phase, firm bool, limit float64) {
	c.phase, c.firm, c.limit = p, firm, c.ceiling
	if limit < float64(c.ceiling) {
		c.limit = max(int(math.Round(limit)), c.floor)
	}
}

// open gives up any test or bottleneck, and raises the limit to at least the one given.
func (c *Controller) open(limit float64) {
	if c.phase == holding {
		c.previous, c.rises, c.due = c.unloaded, 0, 0
	}
	c.set(watching, false, max(limit, float64(c.limit), StartLimit))
}

// watch looks for latency that keeps rising with the load. Work that has become slower raises it only once.
func (c *Controller) watch(s Sample) {
	d, overall := s.since(c.previous), s.since(c.unloaded)
	slower := d.alike && d.slower()
	ownSlowness := slower && d.latency > slowdown*rise*d.load      // Less is getting done. A backlog alone does not do that.
	lossy := overall.lossy() && overall.load >= rise && c.due <= 0 // Deadlines cap latency, and so hide its rise.
	switch {
	case ownSlowness && !lossy && c.limit < c.ceiling && s.Slowest > brief:
		c.open(0)
	case !c.firm && (lossy || slower && d.latency >= rise && d.load >= rise && c.surges(s)):
		c.rises = 0
		c.set(watching, true, float64(s.InFlight)) // The backlog must not grow while more is learned.
	}
	if s.Partial {
		return
	}

	c.due--
	likelyCapacity := min(max(1/overall.latency, deepCut, leastTest/s.Load), cut)
	switch {
	case lossy:
		c.test(s, true, max(gentleCut*overall.useful, deepCut*min(c.unloaded.Load/s.Load, 1)))
	case slower && d.latency >= rise && s.Waited && c.limit == c.ceiling:
		c.test(s, true, gentleCut)
	case c.firm && s.Slowest <= brief:
		c.test(s, true, likelyCapacity)
	case !d.alike:
		c.accept(s)
	case d.load <= 1/rise && d.latency < 1/margin && overall.latency >= rise: // The backlog has shrunk.
		c.previous, c.rises = s, max(min(c.rises, backlogRises)-1, 0)
	case d.load <= 1/rise && !slower, d.load >= margin && d.latency < min(math.Sqrt(d.load), margin) && (c.firm || d.load >= rise):
		c.rises = 0
		c.accept(s)
		c.open(0)
	case ownSlowness:
		c.accept(s)
	case slower && d.load >= rise:
		c.previous = s
		if c.rises++; (s.Waited || c.rises > 1) && s.testTime() <= brief || c.firm && c.rises >= surgeRises {
			c.test(s, c.firm || c.rises > 1 && c.affords(s), likelyCapacity)
		}
	case c.firm && !s.Waited:
		c.open(0)
	case c.firm && s.Load*margin > float64(c.limit): // The load can't rise, so watching will show no more.
		c.test(s, true, likelyCapacity)
	case !d.sure && s.total().Calls >= 2*c.previous.total().Calls: // A change will show sooner against the larger sample.
		c.previous = s
	}
	if c.phase == watching && c.rises >= backlogRises && c.affords(s) {
		c.test(s, true, gentleCut)
	}
	if c.phase == watching && !c.firm && s.Waited {
		c.open(growth * min(float64(c.limit), growth*s.Load))
	}
}

// surges reports demand that has outrun the throughput. Slower work brings no more calls.
func (c *Controller) surges(s Sample) bool {
	return s.Offered > surge*max(s.Served, c.previous.Served, c.previous.Load/c.previous.latency())
}

// affords reports whether a test is worth what it may shed. Work that slows steadily looks just like a backlog until then.
func (c *Controller) affords(s Sample) bool {
	return s.At >= c.paidUntil+price(s) || s.At >= c.paidUntil+testSpacing && s.noise() < 0.25 || s.latency()-c.unloaded.latency() >= grossBacklog
}

// price is the seconds of serving that make up for a test which finds nothing.
// The queue holds most of the calls that a test of under a second keeps back.
func price(s Sample) float64 { return testSpacing * s.testTime() * min(s.testTime(), 1) }

// test cuts the limit to a share of the sample's load.
func (c *Controller) test(s Sample, firm bool, share float64) {
	c.previous = s
	c.set(testing, firm, s.Load*share)
}

// accept takes a sample's latency for the work's own. It can't if calls were lost, since deadlines cap theirs.
func (c *Controller) accept(s Sample) {
	if c.previous = s; !s.since(c.unloaded).lossy() {
		c.unloaded = s
	}
}

// tested judges the first cut. Behind a bottleneck, latency falls with the load or fewer calls are lost.
func (c *Controller) tested(s Sample) {
	d, before := s.since(c.previous), c.previous
	noBetter, wasLossy := d.latency > hair, before.since(c.unloaded).lossy()
	switch {
	case s.Partial && (!noBetter || wasLossy): // The calls that are running may yet tell.
		return
	case !s.Partial && d.fell(), d.useful > rise:
		c.probed(s)
		return
	case noBetter:
		c.rises = 0
		c.accept(before)
		if c.firm {
			c.paidUntil = min(max(c.paidUntil, s.At-testSpacing)+price(before), s.At)
		}
	default: // It is not clear, so the next rise is tested too.
		c.rises = min(c.rises, backlogRises-1)
	}
	if wasLossy {
		c.due = retestAfter
	}
	c.open(growth * max(before.Load, float64(before.InFlight)))
}

// probed judges a cut at a bottleneck. Latency falls with the load until the load is below its capacity.
func (c *Controller) probed(s Sample) {
	if s.Partial {
		return
	}
	d, overall := s.since(c.previous), s.since(c.unloaded)
	fell := d.fell() || d.latency < 1/rise && overall.latency > rise
	asExpected := c.phase == checking && !overall.slower() && !overall.faster()
	if overall.lossy() || d.useful > rise || !asExpected && fell && c.limit > c.floor {
		c.previous = s
		c.set(probing, true, s.Load*min(max(1/overall.latency, deepCut), cut))
		return
	}
	// By Little's law, the capacity is the throughput before the cut times the unloaded latency.
	limit := headroom * max(c.previous.Load*min(d.latency, 1), s.Load)
	switch {
	case asExpected:
		c.unloaded = s.blend(c.unloaded)
	case fell: // The limit is at its floor.
		c.unloaded = s
	default:
		c.unloaded = s.blend(c.previous)
	}
	if c.slack, c.due = 0, probeEvery; !asExpected || limit > margin*c.previous.Load {
		c.due = probeSoon
	}
	c.set(holding, true, limit)
}

// hold raises the limit if there is more capacity. Only a probe can show that there is less.
func (c *Controller) hold(s Sample) {
	if s.Partial {
		return
	}
	d := s.since(c.unloaded)
	unloaded := (d.latency < margin || !d.likely) && !d.lossy()
	if !s.Waited || s.Load*margin < float64(c.limit) { // The limit was not what set the load.
		if c.slack++; c.slack >= slackRounds && unloaded {
			c.open(0)
		}
		return
	}
	c.slack = 0
	switch c.due--; {
	case unloaded:
		if d.faster() {
			c.unloaded = s
		}
		c.due = max(min(c.due, probeSoon), 1)
		c.set(holding, true, max(s.Load*headroom/min(max(d.latency, 1), margin), float64(c.limit+1)))
	case d.sure && d.latency > slowdown*headroom && !d.lossy(): // This may be slower work, and the bottleneck gone.
		c.test(s, true, cut)
	case c.due <= 0, d.sure && d.latency > slowdown, d.lossy():
		c.previous = s
		c.set(checking, true, s.Load*cut)
	}
}
