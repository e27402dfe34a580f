package control

// This file finds and follows the capacity of a bottleneck that is proven.

const (
	// headroom is the limit over the bottleneck's capacity, and so latency over the unloaded one. It keeps the bottleneck busy.
	headroom = 1.5
	// slowdown is the latency, over the unloaded one, at which the capacity is checked at once.
	slowdown = 2
	// checkEvery is the number of rounds between two checks. A capacity that has changed is checked after checkSoon.
	checkEvery, checkSoon = 16, 3
)

// probed judges a cut at a bottleneck. Latency falls with the load until the load is below its capacity.
func (c *Controller) probed(s Sample) {
	if s.Partial {
		return
	}
	d, overall := s.since(c.previous), s.since(c.unloaded)
	fell := d.fell() || d.latency < 1/rise && overall.latency > rise
	asExpected := c.phase == checking && !overall.slower() && !overall.faster()
	if overall.lossy() || d.useful > rise || !asExpected && fell && c.limit > c.floor {
		c.cutTo(probing, s, true, min(max(1/overall.latency, deepCut), cut))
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
	if c.checkIn = checkEvery; !asExpected || limit > margin*c.previous.Load {
		c.checkIn = checkSoon
	}
	c.set(holding, true, limit)
}

// hold raises the limit if there is more capacity. Only a probe can show that there is less.
func (c *Controller) hold(s Sample) {
	if s.Partial || !s.Waited {
		return
	}
	d := s.since(c.unloaded)
	switch c.checkIn--; {
	case (d.latency < margin || !d.likely) && !d.lossy():
		if d.faster() {
			c.unloaded = s
		}
		c.checkIn = max(min(c.checkIn, checkSoon), 1)
		c.set(holding, true, max(s.Load*headroom/min(max(d.latency, 1), margin), float64(c.limit+1)))
	case c.checkIn <= 0 && s.Load*margin >= float64(c.limit), d.sure && d.latency > slowdown, d.lossy():
		c.cutTo(checking, s, true, cut)
	}
}
