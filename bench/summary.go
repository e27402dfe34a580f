package main

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

const summaryKey = "✓ meets every target of its line, ✗ does not, and - was not played. A line of several scenes shows the worst figures. × is times the unloaded latency."

// summaryTable has a line for each topic of the scenes, and a column for each side. It is nil if no scene has a topic.
func summaryTable(results []result) table {
	var topics, sides []string
	scenes := map[string][]result{}
	for _, r := range results {
		if r.scene == nil || r.scene.topic == "" {
			continue
		}
		topics = appendOnce(topics, r.scene.topic)
		scenes[r.scene.topic] = append(scenes[r.scene.topic], r)
		for _, s := range r.sides {
			sides = appendOnce(sides, s.side)
		}
	}
	if topics == nil {
		return nil
	}
	t := table{append([]string{"Scene", "Target"}, sides...)}
	for _, topic := range topics {
		targets := targetsOf(scenes[topic])
		var wanted []string
		for _, c := range targets {
			sign := map[relation]string{noLess: "≥", noMore: "≤"}[c.relation]
			wanted = append(wanted, fmt.Sprintf("%s %s %v%s", c.label, sign, c.bound, c.unit))
		}
		line := []string{topic, strings.Join(wanted, ", ")}
		for _, side := range sides {
			line = append(line, summaryCell(scenes[topic], targets, side))
		}
		t = append(t, line)
	}
	return t
}

func appendOnce[T comparable](list []T, v T) []T {
	if slices.Contains(list, v) {
		return list
	}
	return append(list, v)
}

func targetsOf(scenes []result) (targets []column) {
	for _, r := range scenes {
		for _, c := range r.scene.columns {
			if c.relation != "" {
				targets = appendOnce(targets, c)
			}
		}
	}
	return targets
}

// summaryCell gives a side's worst figure for each target, over the scenes that it played.
func summaryCell(scenes []result, targets []column, side string) string {
	var figures []string
	mark := "✓ "
	for _, c := range targets {
		var values []float64
		for _, r := range scenes {
			i := slices.IndexFunc(r.sides, func(s samples) bool { return s.side == side })
			if i >= 0 && slices.Contains(r.scene.columns, c) {
				values = append(values, r.sides[i].median(c.figure))
			}
		}
		if values == nil {
			continue
		}
		worst, round := slices.Max(values), math.Ceil // Rounding never meets a target.
		if c.relation == noLess {
			worst, round = slices.Min(values), math.Floor
		}
		if !c.met(worst) {
			mark = "✗ "
		}
		switch {
		case math.IsNaN(worst):
			figures = append(figures, "no replies")
		case math.IsInf(worst, 0):
			figures = append(figures, "never")
		case worst < 10:
			figures = append(figures, fmt.Sprint(round(10*worst)/10, c.unit))
		default:
			figures = append(figures, fmt.Sprint(round(worst), c.unit))
		}
	}
	if figures == nil {
		return "-"
	}
	return mark + strings.Join(figures, ", ")
}
