package guard

import (
	"cmp"

	"github.com/grpcguard/grpcguard/limiter"
	"github.com/grpcguard/grpcguard/observe"
)

// levels are the readings of admission's gauges, for one limit or for several together.
type levels struct{ inFlight, queued, limit int }

func levelsOf(limit *limiter.Concurrency) levels {
	inFlight, queued := limit.Load()
	return levels{inFlight, queued, limit.Limit()}
}

// levels sums the pools. Until the first has had a call, the only limit is the ceiling.
func (p *pools) levels() (sum levels) {
	for _, pool := range *p.byName.Load() {
		one := levelsOf(pool.limit)
		sum = levels{sum.inFlight + one.inFlight, sum.queued + one.queued, sum.limit + one.limit}
	}
	sum.limit = cmp.Or(sum.limit, p.ceiling)
	return sum
}

// levels covers the whole server. A call is in flight once it has passed the last stage, and waits in only one.
func (a *admission) levels() (all levels) {
	switch {
	case a.pools == nil:
		all = levelsOf(a.server)
	case a.server == nil:
		all = a.pools.levels()
	default:
		pools, server := a.pools.levels(), levelsOf(a.server)
		all = levels{server.inFlight, pools.queued + server.queued, min(pools.limit, server.limit)}
	}
	all.queued += a.cpu.Queued()
	return all
}

// watchLevels offers the three gauges through watch, and returns a function that withdraws them.
func watchLevels(watch func(observe.Gauge, func() float64) func(), read func() levels) (unwatch func()) {
	stops := []func(){
		watch(observe.InFlight, func() float64 { return float64(read().inFlight) }),
		watch(observe.Queued, func() float64 { return float64(read().queued) }),
		watch(observe.ConcurrencyLimit, func() float64 { return float64(read().limit) }),
	}
	return func() {
		for _, stop := range stops {
			stop()
		}
	}
}
