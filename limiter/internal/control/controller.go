package control

import "math"

const (
	// startLimit is the limit before any sample.
	startLimit = 16
	// growth is how much the limit grows after a round in which calls waited, while no bottleneck is known.
	growth = 2
	// gentleCut, cut and deepCut are what a test or a probe leaves of the load.
	gentleCut, cut, deepCut = 1 / rise, 0.5, 0.125
)

type phase int

const (
	watching phase = iota // No bottleneck is known. The limit follows demand, unless it is firm: then the load is frozen.
	trying                // The limit is cut, to see whether latency falls with it.
	probing               // It does, and the limit is cut to find the unloaded latency.
	checking              // The limit is cut for one round, to see that the unloaded latency is still the same.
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
	paidUntil float64 // the instant until which the time served has gone to pay for tests: see price
	retestIn  int     // while watching, the rounds until lost calls may be tested again
	checkIn   int     // while holding, the rounds until the next check
}

// NewController returns a controller whose limit stays from floor to ceiling.
func NewController(floor, ceiling int) *Controller {
	c := &Controller{floor: floor, ceiling: ceiling, paidUntil: -testSpacing}
	c.open(startLimit)
	return c
}

// Limit returns the weight that may be in flight.
func (c *Controller) Limit() int { return c.limit }

// Firm reports whether there is evidence of a bottleneck. Without it the limit may delay calls, but not shed them.
func (c *Controller) Firm() bool { return c.firm }

// Proven reports whether a test has borne that evidence out.
func (c *Controller) Proven() bool { return c.phase > trying }

// NeedsSameMix reports that the limit is cut so gently that its effect would not show if the mix of calls changed too.
func (c *Controller) NeedsSameMix() bool {
	return c.phase == trying && float64(c.limit) > c.previous.Load*cut+1
}

// Update takes the next sample.
func (c *Controller) Update(s Sample) {
	if c.previous.Classes == nil { // There is nothing to compare it with as yet.
		if s.Partial {
			return
		}
		c.previous, c.unloaded = s, s
	}
	switch c.phase {
	case watching:
		c.watch(s)
	case trying:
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

// cutTo begins a phase with the limit cut to a share of the sample's load. The next sample is compared with this one.
func (c *Controller) cutTo(p phase, s Sample, firm bool, share float64) {
	c.previous = s
	c.set(p, firm, s.Load*share)
}

// open gives up any test or bottleneck, and raises the limit to at least the one given.
func (c *Controller) open(limit int) {
	if c.phase == holding {
		c.previous, c.rises = c.unloaded, 0
	}
	c.set(watching, false, float64(max(limit, c.limit, startLimit)))
}
