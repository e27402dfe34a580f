package main

import (
	"fmt"
	"io"
	"text/tabwriter"
)

// A scene is a row that is played once, for a time of its own, and printed as a table of its own.
type scene struct {
	about   string
	columns []column
}

// A column shows one figure of every side.
type column struct {
	figure figure
	target string             // for our side; empty if there is none
	met    func(float64) bool // nil if there is none
}

func atLeast(f figure, bound float64) column {
	return column{f, fmt.Sprint(">= ", bound), func(v float64) bool { return v >= bound }}
}

func atMost(f figure, bound float64) column {
	return column{f, fmt.Sprint("<= ", bound), func(v float64) bool { return v <= bound }}
}

// printScene prints a line for each figure, with the sides next to each other.
func printScene(w io.Writer, r result) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "\n%s: %s\n\nfigure", r.name, r.scene.about)
	for _, s := range r.sides {
		fmt.Fprint(table, "\t", s.side)
	}
	fmt.Fprintln(table, "\ttarget")
	for _, c := range r.scene.columns {
		fmt.Fprint(table, c.figure)
		for _, s := range r.sides {
			fmt.Fprintf(table, "\t%.2f", s.median(c.figure))
		}
		if c.met != nil {
			fmt.Fprintf(table, "\t%s: %s", c.target, verdictWord[c.met(r.sides[0].median(c.figure))])
		} else {
			fmt.Fprint(table, "\t")
		}
		fmt.Fprintln(table)
	}
	return table.Flush()
}
