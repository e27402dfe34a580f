package main

import (
	"cmp"
	"fmt"
	"runtime"
	"slices"
	"time"
)

const (
	usualWorkers  = 8
	usualWork     = 20 * time.Millisecond
	usualDeadline = time.Second
	usualLength   = 12 * time.Second
	usualSettle   = 4 * time.Second

	goodput   figure = "goodput, % of capacity"
	tailRatio figure = "p99 / unloaded"
)

var (
	usualPool  = backend{Workers: usualWorkers}
	usualPeers = []string{unguarded, failsafeGo}
	onPool     = fmt.Sprintf("on %d workers of %v, with a deadline of %v", usualWorkers, usualWork, usualDeadline)
)

// overloadRows are in the order of the summary. The creep lasts as long as it is told.
func overloadRows(creepFor time.Duration) (rows []row) {
	for _, tr := range []trial{
		busyCPU(300 * time.Microsecond), busyCPU(3 * time.Millisecond), busyCPU(30 * time.Millisecond), busyCPUFixed(),
		sickMethod(), impatientCaller("same", mainMethod), impatientCaller("other", otherMethod),
		loudNeighbour(), tenCallers(), priorities(), creep(creepFor),
		tenfold(), halving(), shortBurst(), loadCurve(),
	} {
		rows = append(rows, tr.row())
	}
	return append(rows, idleCost(10*time.Second))
}

// served is the target that nearly all calls of a trial's first flow get their reply.
func served(calls string) measure {
	return measure{atLeast(figure(calls+" served, %"), 99).summedUpAs(calls, "%"), outcome.firstServed}
}

func busyCPU(work time.Duration) trial {
	peers := usualPeers
	if runtime.GOOS == "linux" { // Elsewhere go-zero reads no CPU usage, and never sheds.
		peers = append(slices.Clone(peers), goZero)
	}
	return trial{
		name:    fmt.Sprintf("cpu-%vms", work.Seconds()*1000),
		topic:   "3 times what one core can do, with handlers of 0.3, 3 and 30 ms",
		about:   fmt.Sprintf("handlers compute for %v on one core, and are offered 3 times their closed-loop throughput, with a deadline of %v", work, usualDeadline),
		backend: backend{Burn: true}, peers: peers, inTurn: true,
		flows:  []flow{{load: 3, work: work}},
		length: 7 * time.Second, settle: 2 * time.Second,
		measures: []measure{
			{atLeast(goodput, 85).summedUpAs("goodput", "%"), outcome.goodput},
			{atMost(tailMillis, 100).summedUpAs("p99", " ms"), outcome.tailMillis},
			shown("p99 from the first call, ms", func(o outcome) float64 { return 1000 * o.all.tail(0) }),
			shown("capacity, calls/s", func(o outcome) float64 { return o.rateOf(work) }),
		},
	}
}

func busyCPUFixed() trial {
	tr := busyCPU(3 * time.Millisecond)
	tr.name, tr.guard, tr.peers = "cpu-fixed", fixedLimit, nil
	tr.about += fmt.Sprintf("; the limit is fixed at %d", fixedMaxInFlight)
	return tr
}

// sickMethod has one caller, so that fairness among callers can't stand in for isolation.
func sickMethod() trial {
	const rate, sickensAt, crawl = 100, 2 * time.Second, 2 * time.Second
	return trial{
		name: "sick-method", topic: "One method's dependency crawls",
		about:   fmt.Sprintf("two methods each get %d calls/s %s; from %v the calls of one take %v", rate, onPool, sickensAt, crawl),
		backend: usualPool, peers: usualPeers,
		flows: []flow{
			{rate: rate},
			{method: otherMethod, rate: rate, until: sickensAt},
			{method: otherMethod, rate: rate, from: sickensAt, work: crawl},
		},
		length: usualLength, settle: usualSettle,
		measures: []measure{served("healthy calls")},
	}
}

// impatientCaller makes over a third of all calls time out, which a guard could mistake for overload.
func impatientCaller(which, method string) trial {
	impatient := flow{caller: "impatient", method: method, rate: 30, work: 2 * time.Second, deadline: 500 * time.Millisecond, from: time.Second}
	patient := flow{caller: "patient", rate: 50}
	return trial{
		name: "impatient-" + which, topic: "A caller gives up on its slow calls, on the same method or another",
		about: fmt.Sprintf("there is no bottleneck; one caller makes %v calls/s of %v, and another makes %v calls/s of %v on the %s method, with a deadline of %v",
			patient.rate, usualWork, impatient.rate, impatient.work, which, impatient.deadline),
		peers:  usualPeers,
		flows:  []flow{patient, impatient},
		length: usualLength, settle: usualSettle,
		measures: []measure{served("others' calls")},
	}
}

func loudNeighbour() trial {
	return trial{
		name: "loud-neighbour", topic: "One caller asks for 8 times the capacity, and a quiet one for a tenth",
		about:   "a quiet caller asks for a tenth of the capacity, and from 1s a loud one for 8 times it, " + onPool,
		backend: usualPool, peers: usualPeers,
		flows:  []flow{{caller: "quiet", load: 0.1}, {caller: "loud", load: 8, from: time.Second}},
		length: usualLength, settle: usualSettle,
		measures: []measure{
			served("quiet calls"),
			{atMost("quiet calls: "+tailRatio, 4).summedUpAs("their p99", "×"), outcome.firstTailRatio},
			shown(goodput, outcome.goodput),
		},
	}
}

// tenCallers ask for different amounts, so that a guard that sheds at random is not fair by accident.
func tenCallers() trial {
	const workers, longWork = 20, 10 * usualWork
	flows := make([]flow, 10)
	for i := range flows {
		flows[i] = flow{caller: fmt.Sprint("caller-", i), load: 0.15 + 0.05*float64(i)}
		if i%3 == 1 {
			flows[i].work = longWork
		}
	}
	return trial{
		name: "ten-callers", topic: "Ten callers ask for more than their share, some with calls 10 times as long",
		about: fmt.Sprintf("ten callers ask for 15%% to 60%% of %d workers each, with a deadline of %v; the calls of three take %v, and the rest %v",
			workers, usualDeadline, longWork, usualWork),
		backend: backend{Workers: workers, Timed: true}, peers: usualPeers,
		flows:  flows,
		length: 16 * time.Second, settle: usualSettle,
		measures: []measure{
			{atMost("furthest from an equal share of handler time, %", 15).summedUpAs("error in shares", "%"), outcome.unfairness},
			// The wait for a worker is a larger part of a short call, so equal handler time gives long calls more of the workers.
			shown("the long calls' share of the workers' time, %", func(o outcome) float64 {
				var long, all float64
				for i, calls := range o.flows {
					work := float64(len(calls.goodIn(o.settle, o.length))) * cmp.Or(flows[i].work, usualWork).Seconds()
					if all += work; flows[i].work == longWork {
						long += work
					}
				}
				return 100 * long / all
			}),
		},
	}
}

// priorities has one caller and one method, so that only priority tells the flows apart.
func priorities() trial {
	return trial{
		name: "priority", topic: "High priority asks for half the capacity, and low for 5 times it",
		about:   "high-priority calls ask for half the capacity, and from 1s low ones for 5 times it, " + onPool,
		backend: usualPool, peers: usualPeers,
		flows:  []flow{{priority: "high", load: 0.5}, {priority: "low", load: 5, from: time.Second}},
		length: usualLength, settle: usualSettle,
		measures: []measure{served("high calls"), {atLeast(goodput, 90).summedUpAs("goodput", "%"), outcome.goodput}},
	}
}

// creep has patient callers, since a short deadline would bound the latency with no guard's help.
func creep(length time.Duration) trial {
	return trial{
		name: "creep", topic: fmt.Sprintf("1%% over capacity, for %v s", length.Seconds()),
		about: fmt.Sprintf("1.01 times the capacity of %d workers of %v, so an unguarded queue grows by 10ms each second; -creep 10m plays a longer stretch",
			usualWorkers, usualWork),
		backend: usualPool, peers: usualPeers,
		flows:    []flow{{load: 1.01, deadline: patience}},
		length:   length,
		measures: []measure{{atMost(tailRatio, 5).summedUpAs("p99", "×"), outcome.tailRatio}, shown(goodput, outcome.goodput)},
	}
}

func tenfold() trial {
	heap := func(i int) func(outcome) float64 { return func(o outcome) float64 { return o.heaps[i] / 1e6 } }
	return trial{
		name: "tenfold", topic: "10 times the capacity, from a cold start",
		about:   "10 times the capacity from the first call, " + onPool,
		backend: usualPool, peers: usualPeers, inTurn: true,
		flows:  []flow{{load: 10}},
		length: 15 * time.Second, heapAt: []time.Duration{5 * time.Second, 14 * time.Second},
		measures: []measure{
			{atLeast(goodput, 90).summedUpAs("goodput", "%"), outcome.goodput},
			{atMost(tailRatio, 3).summedUpAs("p99", "×"), outcome.tailRatio},
			shown(tailRatio+", after 2 s", func(o outcome) float64 { return o.all.tail(2*time.Second) / o.unloaded }),
			shown("live heap at 5 s, MB", heap(0)),
			shown("live heap at 14 s, MB", heap(1)),
		},
	}
}

// halving takes workers away with long calls that the guard does not see.
func halving() trial {
	const halves, returns, length = 6 * time.Second, 18 * time.Second, 30 * time.Second
	return trial{
		name: "halving", topic: "Under that load the capacity halves, and returns",
		about:   fmt.Sprintf("10 times the capacity %s; half the workers are away from %v to %v", onPool, halves, returns),
		backend: usualPool, peers: usualPeers,
		flows:  []flow{{load: 10}, {bare: true, atOnce: usualWorkers / 2, from: halves, work: returns - halves, deadline: length}},
		length: length,
		measures: []measure{
			{
				atMost("s to 90% after it halves", 10).summedUpAs("90% goodput after", " s"),
				func(o outcome) float64 { return o.recovery(halves, returns, 90.0/2) },
			},
			{
				atMost("s to 90% after it returns", 10).summedUpAs("again after", " s"),
				func(o outcome) float64 { return o.recovery(returns, length, 90) },
			},
			shown("goodput while halved, %", func(o outcome) float64 { return 2 * o.goodputIn(halves, returns) }),
		},
	}
}

// shortBurst can be served in half its deadline, so a guard that sheds any of it is worse than none.
func shortBurst() trial {
	const calls, at = 150, 3 * time.Second
	return trial{
		name: "burst", topic: "A burst that the server can clear in time",
		about:   fmt.Sprintf("a quarter of the capacity %s; at %v, %d more calls come at once", onPool, at, calls),
		backend: usualPool, peers: usualPeers,
		flows:    []flow{{atOnce: calls, from: at}, {load: 0.25}},
		length:   at + usualDeadline,
		measures: []measure{served("its calls")},
	}
}

const (
	curveName = "curve"

	tailAtPeak figure = "p99 at the highest load, ms"
)

// curveLoads are the multiples of capacity in the chart.
var curveLoads = []float64{0.5, 1, 1.5, 2, 3, 5, 10}

func goodputAt(load float64) figure {
	return figure(fmt.Sprintf("goodput at %v times capacity, %%", load))
}

// loadCurve is the chart's scene. It has no target, and no line in the summary.
func loadCurve() trial {
	const step, counted = 4 * time.Second, 2 * time.Second
	tr := trial{
		name:    curveName,
		about:   fmt.Sprintf("the load rises every %v, %s; the last %v of each step count", step, onPool, counted),
		backend: usualPool, peers: usualPeers,
	}
	for _, load := range curveLoads {
		end := tr.length + step
		tr.flows = append(tr.flows, flow{load: load, from: tr.length, until: end})
		tr.measures = append(tr.measures, shown(goodputAt(load), func(o outcome) float64 { return o.goodputIn(end-counted, end) }))
		tr.length = end
	}
	tr.measures = append(tr.measures, shown(tailAtPeak, func(o outcome) float64 {
		return 1000 * o.all.tail(o.length-counted)
	}))
	return tr
}
