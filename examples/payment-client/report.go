package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

const barWidth = 40

// outcome is one way in which orders ended.
type outcome struct{ reason, money string }

var success = outcome{"OK", "charged"}

func outcomeOf(err error) outcome {
	switch {
	case err == nil:
		return success
	case mayHaveCharged(err):
		return outcome{reasonOf(err), "may have been charged"}
	default:
		return outcome{reasonOf(err), "not charged"}
	}
}

// report prints the figures of a load, and returns an error if any order failed.
func report(w io.Writer, orders []order, retries *tally, elapsed time.Duration) error {
	latencies := map[outcome][]time.Duration{}
	for _, o := range orders {
		ended := outcomeOf(o.err)
		latencies[ended] = append(latencies[ended], o.took)
	}
	for _, took := range latencies {
		slices.Sort(took)
	}
	good := latencies[success]
	failed := len(orders) - len(good)

	section(w, "orders", fmt.Sprintf("%d succeeded and %d failed in %v", len(good), failed, rounded(elapsed)))
	if len(good) > 0 {
		section(w, "throughput", fmt.Sprintf("%.1f successes a second", float64(len(good))/elapsed.Seconds()))
		section(w, "attempts", fmt.Sprintf("%.2f for each success", float64(len(orders)+retries.total())/float64(len(good))))
	}
	section(w, "retries", retries.String())
	if len(good) > 0 {
		section(w, "latency", fmt.Sprintf("of successes: p50 %v, p90 %v, p99 %v, max %v",
			percentile(good, 50), percentile(good, 90), percentile(good, 99), percentile(good, 100)))
		section(w, "", histogram(good)...)
	}
	section(w, "outcomes", describeOutcomes(latencies, len(orders))...)

	if failed == 0 {
		return nil
	}
	first := orders[slices.IndexFunc(orders, func(o order) bool { return o.err != nil })]
	return fmt.Errorf("%d of %d orders failed, the first with %w", failed, len(orders), explain(first.err))
}

// describeOutcomes lists the commonest first.
func describeOutcomes(latencies map[outcome][]time.Duration, total int) (lines []string) {
	outcomes := slices.SortedFunc(maps.Keys(latencies), func(a, b outcome) int {
		return cmp.Or(len(latencies[b])-len(latencies[a]), cmp.Compare(a.reason, b.reason), cmp.Compare(a.money, b.money))
	})
	for _, o := range outcomes {
		took := latencies[o]
		lines = append(lines, fmt.Sprintf("%-17s %*d %5.1f%%  %s, p50 %v",
			o.reason, len(strconv.Itoa(total)), len(took), 100*float64(len(took))/float64(total), o.money, percentile(took, 50)))
	}
	return lines
}

// histogram draws sorted latencies in buckets that end at 1, 2, 5, 10, 20... ms, from the first in use to the last.
func histogram(sorted []time.Duration) (lines []string) {
	var (
		bounds []time.Duration
		counts []int
	)
	for decade := time.Millisecond; len(sorted) > 0; decade *= 10 {
		for _, bound := range []time.Duration{decade, 2 * decade, 5 * decade} {
			n, _ := slices.BinarySearch(sorted, bound)
			if n > 0 || len(counts) > 0 && len(sorted) > 0 {
				bounds, counts, sorted = append(bounds, bound), append(counts, n), sorted[n:]
			}
		}
	}
	most := slices.Max(counts)
	for i, n := range counts {
		bar := strings.Repeat("#", (n*barWidth+most-1)/most) // Rounded up, so that one slow call shows.
		lines = append(lines, fmt.Sprintf("< %-6v %*d %s", bounds[i], len(strconv.Itoa(most)), n, bar))
	}
	return lines
}

func percentile(sorted []time.Duration, p int) time.Duration {
	return rounded(sorted[(len(sorted)*p+99)/100-1])
}

// rounded keeps three digits.
func rounded(d time.Duration) time.Duration {
	unit := time.Nanosecond
	for d/unit >= 1000 {
		unit *= 10
	}
	return d.Round(unit)
}

func formatRate(rate float64) string { return strconv.FormatFloat(rate, 'f', -1, 64) }

// section prints lines in a column, with the title beside the first.
func section(w io.Writer, title string, lines ...string) {
	for _, line := range lines {
		fmt.Fprintf(w, "%-11s %s\n", title, strings.TrimRight(line, " "))
		title = ""
	}
}
