package main

import "fmt"

// A scene is a row that is played once, for a time of its own, and printed as a table of its own.
type scene struct {
	about   string
	columns []column
	derive  func([]samples) // if set, adds the figures that compare one side with another
}

// A column shows one figure of every side.
type column struct {
	figure figure
	target string             // for our sides; empty if there is none
	met    func(float64) bool // nil if there is none
}

func atLeast(f figure, bound float64) column {
	return column{f, fmt.Sprint(">= ", bound), func(v float64) bool { return v >= bound }}
}

func atMost(f figure, bound float64) column {
	return column{f, fmt.Sprint("<= ", bound), func(v float64) bool { return v <= bound }}
}

// sceneTable has a line for each figure, with the sides next to each other.
func sceneTable(r result) table {
	if r.scene.derive != nil {
		r.scene.derive(r.sides)
	}
	head := []string{"figure"}
	for _, s := range r.sides {
		head = append(head, s.side)
	}
	t := table{append(head, "target")}
	for _, c := range r.scene.columns {
		line, met := []string{string(c.figure)}, true
		for i, s := range r.sides {
			v := s.median(c.figure)
			if v >= 1000 {
				line = append(line, whole(v))
			} else {
				line = append(line, fmt.Sprintf("%.2f", v))
			}
			if c.met != nil && (i == 0 || r.variants != nil) {
				met = met && c.met(v)
			}
		}
		verdict := ""
		if c.met != nil {
			verdict = c.target + ": " + verdictWord[met]
		}
		t = append(t, append(line, verdict))
	}
	return t
}
