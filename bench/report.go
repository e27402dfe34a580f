package main

import (
	"cmp"
	"encoding/csv"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strings"
)

// A result is a row with the samples of its sides, ours first.
type result struct {
	row
	sides []samples
}

func (r result) fastestPeer() samples {
	return slices.MaxFunc(r.sides[1:1+len(r.peers)], func(a, b samples) int {
		return cmp.Compare(a.median(perSecond), b.median(perSecond))
	})
}

func (r result) ratio() float64 {
	return r.sides[0].median(perSecond) / r.fastestPeer().median(perSecond)
}

var columns = []string{"row", "ours", "peer", "ratio", "target"}

func (r result) cells() []string {
	target := "-"
	if r.target > 0 {
		target = fmt.Sprint(r.target)
	}
	return []string{
		r.name,
		whole(r.sides[0].median(perSecond)),
		whole(r.fastestPeer().median(perSecond)),
		fmt.Sprintf("%.3f", math.Floor(r.ratio()*1000)/1000), // Rounding never meets a target.
		target,
	}
}

var verdictWord = map[bool]string{true: "met", false: "SHORT"}

// verdict says which of the row's targets are met.
func (r result) verdict() string {
	var verdicts []string
	if r.target > 0 {
		verdicts = append(verdicts, verdictWord[r.ratio() >= r.target])
	}
	for _, f := range slices.Sorted(maps.Keys(r.atMost)) {
		got := r.sides[0].median(f)
		verdicts = append(verdicts, fmt.Sprintf("%.1f %s, at most %v: %s", got, f, r.atMost[f], verdictWord[got <= r.atMost[f]]))
	}
	return cmp.Or(strings.Join(verdicts, "; "), "-")
}

func writeTSV(w io.Writer, results []result) error {
	records := [][]string{columns}
	for _, r := range results {
		records = append(records, r.cells())
	}
	tsv := csv.NewWriter(w)
	tsv.Comma = '\t'
	return tsv.WriteAll(records)
}

// ratioTable shows the rows against their targets.
func ratioTable(results []result) table {
	t := table{slices.Concat(columns, []string{"fastest peer", "verdict"})}
	for _, r := range results {
		t = append(t, append(r.cells(), r.fastestPeer().side, r.verdict()))
	}
	return t
}

// sidesTable shows every side of every row.
func sidesTable(results []result) table {
	t := table{{"row", "side", "median", "slowest", "fastest", "ns/call", "also"}}
	for _, r := range results {
		for _, s := range r.sides {
			var also []string
			for _, f := range slices.Sorted(maps.Keys(s.values)) {
				if f != perSecond {
					also = append(also, fmt.Sprintf("%.1f %s", s.median(f), f))
				}
			}
			median, rounds := s.median(perSecond), s.values[perSecond]
			t = append(t, []string{
				r.name, s.side, whole(median), whole(slices.Min(rounds)), whole(slices.Max(rounds)),
				fmt.Sprintf("%.1f", 1e9/median), strings.Join(also, ", "),
			})
		}
	}
	return t
}

func whole(v float64) string { return fmt.Sprintf("%.0f", v) }
