package control

// This file decides whether there is a bottleneck.

const (
	// A test that may shed takes backlogRises, since one slower dependency can look like two. After a surge it takes surgeRises.
	backlogRises, surgeRises = 3, 2
	// surge is the demand, over the throughput, that a server which has slowed can't be expected to catch up with.
	surge = 2
	// briefCall is the latency, in seconds, of calls so quick that the queue holds most of those that a test keeps back.
	briefCall = 0.5
	// leastTest is a limit below which a test would take many latencies to gather its calls.
	leastTest = 8
	// testSpacing is the time between tests, over the time for which one may shed.
	testSpacing = 80
	// grossBacklog is the rise in latency, in seconds, that is tested whatever the price.
	grossBacklog = 10
	// evenSpread is the most that a backlog leaves of the slowest call's latency over the mean, even if half the calls bypass it.
	evenSpread = 3
	// retestAfter is the number of rounds after which lost calls are tested again, though a cut did not save them.
	retestAfter = 64
)

// watch looks for latency that keeps rising with the load. Work that has become slower raises it only once.
func (c *Controller) watch(s Sample) {
	d, overall := s.since(c.previous), s.since(c.unloaded)
	// In three cases the rises will never come, or not in time. Then the load is frozen, and soon tested.
	lossy := overall.lossy() && overall.load >= rise && c.retestIn <= 0           // Deadlines cap the latency.
	capped := d.slower() && d.latency >= rise && s.Waited && c.limit == c.ceiling // The ceiling caps the load.
	swamped := d.trend() == rising && d.latency >= rise && c.surges(s)            // The backlog would be huge by then.
	if !c.firm && (lossy || capped || swamped) {
		c.rises = 0
		c.set(watching, true, float64(s.InFlight))
	}
	if s.Partial {
		return
	}

	switch c.retestIn--; d.trend() {
	case rising:
		c.previous, c.rises = s, c.rises+1
	case level:
		c.rises = 0
		c.accept(s)
		c.open(c.limit)
	case otherWork:
		c.accept(s)
	case unclear:
		if s.total().Calls >= 2*c.previous.total().Calls { // A change will show sooner against the larger sample.
			c.previous = s
		}
	}

	likelyCapacity := min(max(1/overall.latency, deepCut, leastTest/s.Load), cut)
	switch {
	case lossy:
		c.cutTo(trying, s, true, max(gentleCut*overall.useful, deepCut*min(c.unloaded.Load/s.Load, 1)))
	case c.firm && (c.rises >= surgeRises || s.Load*margin > float64(c.limit)):
		c.cutTo(trying, s, true, likelyCapacity)
	case c.rises >= backlogRises && c.affords(s):
		c.cutTo(trying, s, true, gentleCut)
	case d.trend() == rising && s.Waited && s.testTime() <= briefCall:
		c.cutTo(trying, s, c.firm || c.rises > 1, likelyCapacity)
	case s.Waited && !c.firm:
		c.open(int(growth * min(float64(c.limit), growth*s.Load)))
	}
}

// surges reports demand that has outrun the throughput. Slower work brings no more calls.
func (c *Controller) surges(s Sample) bool {
	return s.Offered > surge*max(s.Served, c.previous.Served, c.previous.Load/c.previous.latency())
}

// affords reports whether a test is worth what it may shed. Work that slows steadily looks just like a backlog until then.
func (c *Controller) affords(s Sample) bool {
	cost := price(s)
	if s.Slowest < evenSpread*s.latency() { // A backlog evens latencies out, so the test is likely to find one.
		cost = min(cost, testSpacing)
	}
	return s.At >= c.paidUntil+cost || s.latency()-c.unloaded.latency() >= grossBacklog
}

// price is the seconds of serving that make up for a test which finds nothing.
// The queue holds most of the calls that a test of under a second keeps back.
func price(s Sample) float64 { return testSpacing * s.testTime() * min(s.testTime(), 1) }

// accept takes a sample's latency for the work's own. It can't if calls were lost, since deadlines cap theirs.
func (c *Controller) accept(s Sample) {
	if c.previous = s; !s.since(c.unloaded).lossy() {
		c.unloaded = s
	}
}

// tested judges the first cut. Behind a bottleneck, latency falls with the load or fewer calls are lost.
func (c *Controller) tested(s Sample) {
	d, before := s.since(c.previous), c.previous
	noBetter, wasLossy := d.latency > noFall, before.since(c.unloaded).lossy()
	restored := growth * max(before.Load, float64(before.InFlight))
	switch {
	case s.Partial && (!noBetter || wasLossy): // The calls that are running may yet tell.
	case !s.Partial && d.fell(), d.useful > rise:
		c.probed(s)
	case !noBetter && !wasLossy: // It is not clear, so the next rise is tested too.
		c.rises = min(c.rises, backlogRises-1)
		c.set(watching, c.firm, restored)
	default:
		if c.firm {
			c.paidUntil = min(max(c.paidUntil, s.At-testSpacing)+price(before), s.At)
		}
		if c.rises = 0; wasLossy {
			c.retestIn = retestAfter
		}
		c.accept(before)
		c.open(int(restored))
	}
}
