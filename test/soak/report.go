//go:build unix

package main

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
)

// casesShown is how many orders illustrate one breach on one store.
const casesShown = 5

// report prints a table with a column for each store, and returns the breaches.
func report(out io.Writer, results []result) error {
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	row := func(name string, count func(result) int) {
		total := 0
		fmt.Fprint(table, name)
		for _, r := range results {
			fmt.Fprintf(table, "\t%d", count(r))
			total += count(r)
		}
		fmt.Fprintf(table, "\t%d\n", total)
	}

	faults := map[string]int{}
	fmt.Fprintln(table)
	for _, r := range results {
		fmt.Fprint(table, "\t", r.store)
		maps.Copy(faults, r.faults)
	}
	fmt.Fprintln(table, "\tall")
	for _, name := range slices.Sorted(maps.Keys(faults)) {
		row("fault: "+name, func(r result) int { return r.faults[name] })
	}
	row("orders", func(r result) int { return r.orders })
	row("  acknowledged", func(r result) int { return r.byState[acknowledged] })
	row("    after the processor charged and failed", func(r result) int { return r.recovered })
	row("  declined", func(r result) int { return r.byState[declined] })
	row("  did not run", func(r result) int { return r.byState[didNotRun] })
	row("    as the store was down", func(r result) int { return r.storeDown })
	row("  stayed unknown", func(r result) int { return r.byState[unknown] })
	row("unknown when the faults ended", func(r result) int { return r.unsettled })
	row("replayed answers", func(r result) int { return r.replays })
	row("charges in the ledger", func(r result) int { return r.charges })

	var errs []error
	for _, breach := range breaches {
		row(breach.Error(), func(r result) int { return len(r.broken[breach]) })
		for _, r := range results {
			if cases := r.broken[breach]; len(cases) > 0 {
				errs = append(errs, fmt.Errorf("%s: %d %w:\n  %s", r.store, len(cases), breach, strings.Join(cases[:min(len(cases), casesShown)], "\n  ")))
			}
		}
	}
	for _, r := range results {
		if r.byState[acknowledged] == 0 {
			errs = append(errs, fmt.Errorf("%w: %s acknowledged no order", errTooFew, r.store))
		} else if r.recovered == 0 {
			errs = append(errs, fmt.Errorf("%w: %s acknowledged no order whose processor charged and failed", errTooFew, r.store))
		}
	}
	return errors.Join(append(errs, table.Flush())...)
}
