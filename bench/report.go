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
	"text/tabwriter"
)

// A result is a row with the samples of its sides, ours first.
type result struct {
	row
	sides []samples
}

func (r result) fastestPeer() samples {
	return slices.MaxFunc(r.sides[1:], func(a, b samples) int {
		return cmp.Compare(a.median(perSecond), b.median(perSecond))
	})
}

func (r result) ratio() float64 {
	return r.sides[0].median(perSecond) / r.fastestPeer().median(perSecond)
}

var columns = []string{"row", "ours", "peer", "ratio", "target"}

func (r result) cells() []string {
	return []string{
		r.name,
		fmt.Sprintf("%.0f", r.sides[0].median(perSecond)),
		fmt.Sprintf("%.0f", r.fastestPeer().median(perSecond)),
		fmt.Sprintf("%.3f", math.Floor(r.ratio()*1000)/1000), // Rounding never meets a target.
		fmt.Sprint(r.target),
	}
}

var verdictWord = map[bool]string{true: "met", false: "SHORT"}

// verdict says which of the row's targets are met.
func (r result) verdict() string {
	verdicts := []string{verdictWord[r.ratio() >= r.target]}
	for _, f := range slices.Sorted(maps.Keys(r.atMost)) {
		got := r.sides[0].median(f)
		verdicts = append(verdicts, fmt.Sprintf("%.1f %s, at most %v: %s", got, f, r.atMost[f], verdictWord[got <= r.atMost[f]]))
	}
	return strings.Join(verdicts, "; ")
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

// printTables prints every side of every row, and then the rows against their targets.
func printTables(w io.Writer, results []result) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "row\tside\tmedian\tslowest\tfastest\talso")
	for _, r := range results {
		for _, s := range r.sides {
			var also []string
			for _, f := range slices.Sorted(maps.Keys(s.values)) {
				if f != perSecond {
					also = append(also, fmt.Sprintf("%.1f %s", s.median(f), f))
				}
			}
			rounds := s.values[perSecond]
			fmt.Fprintf(table, "%s\t%s\t%.0f\t%.0f\t%.0f\t%s\n",
				r.name, s.side, s.median(perSecond), slices.Min(rounds), slices.Max(rounds), strings.Join(also, ", "))
		}
	}
	fmt.Fprintf(table, "\n%s\tfastest peer\tverdict\n", strings.Join(columns, "\t"))
	for _, r := range results {
		fmt.Fprintf(table, "%s\t%s\t%s\n", strings.Join(r.cells(), "\t"), r.fastestPeer().side, r.verdict())
	}
	return table.Flush()
}
