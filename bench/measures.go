package main

import (
	"math"
	"time"
)

// A measure is a column of a trial, with the way to take its figure. A p99 is of the replies that met their deadline.
type measure struct {
	column
	of func(outcome) float64
}

// shown is a measure with no target.
func shown(f figure, of func(outcome) float64) measure { return measure{column{figure: f}, of} }

// goodput is the percentage of the capacity that went to good replies.
func (o outcome) goodput() float64 { return o.goodputIn(o.settle, o.length) }

func (o outcome) goodputIn(from, to time.Duration) float64 {
	return 100 * o.all.goodIn(from, to).spent() / (to - from).Seconds() / o.handlerTime
}

// tail is the p99 in seconds, of the good replies that came at a time or later.
func (all shots) tail(from time.Duration) float64 {
	return all.goodIn(from, math.MaxInt64).quantile(0.99)
}

func (o outcome) tailMillis() float64 { return 1000 * o.all.tail(o.settle) }

// tailRatio is the p99 over the unloaded latency.
func (o outcome) tailRatio() float64 { return o.all.tail(o.settle) / o.unloaded }

// firstServed is the percentage of the first flow's calls that got a good reply.
func (o outcome) firstServed() float64 {
	calls := o.flows[0].dueFrom(o.settle)
	return 100 * float64(len(calls.good())) / float64(len(calls))
}

// firstTailRatio is tailRatio for the first flow alone.
func (o outcome) firstTailRatio() float64 { return o.flows[0].tail(o.settle) / o.unloaded }

// unfairness is how far from an equal share of the time that good replies report the furthest flow is, as a percentage of that share.
func (o outcome) unfairness() (worst float64) {
	share := o.all.goodIn(o.settle, o.length).spent() / float64(len(o.flows))
	for _, calls := range o.flows {
		worst = max(worst, 100*math.Abs(calls.goodIn(o.settle, o.length).spent()/share-1))
	}
	return worst
}

// recovery returns the end of the first second after from in which goodput is at least
// a percentage, and after which it is so on average. It is infinite if there is none.
func (o outcome) recovery(from, to time.Duration, percent float64) float64 {
	for at := from; at+time.Second < to; at += time.Second {
		if min(o.goodputIn(at, at+time.Second), o.goodputIn(at+time.Second, to)) >= percent {
			return (at + time.Second - from).Seconds()
		}
	}
	return math.Inf(1)
}
