package main

import (
	"fmt"
	"html"
	"math"
	"slices"
	"strings"
)

// loadChart draws each side's goodput against the offered load, from the row that steps through curveLoads.
// Guards that work lie on top of each other, so the lines differ in dash and width, and the legend adds the p99.
func loadChart(results []result) string {
	const (
		left, right, top, bottom = 64.0, 650.0, 70.0, 290.0
		height                   = 372
		legendPitch              = 215
	)
	strokes := []string{
		`stroke="#0969da" stroke-width="4"`,
		`stroke="#6e7781" stroke-width="2"`,
		`stroke="#e16f24" stroke-width="2" stroke-dasharray="6 4"`,
	}
	least, most := curveLoads[0], curveLoads[len(curveLoads)-1]
	x := func(load float64) float64 { return left + (right-left)*math.Log(load/least)/math.Log(most/least) }
	y := func(percent float64) float64 { return bottom - (bottom-top)*percent/100 }

	d := newDrawing(height, "Goodput, as a share of capacity",
		fmt.Sprintf("Replies within a deadline of %v, from %d workers of %v. The p99 is at %v× the capacity.", usualDeadline, usualWorkers, usualWork, most))
	for percent := 0.0; percent <= 100; percent += 25 {
		d.put(`<path d="M%v %.1fH%v" stroke="#d1d9e0"/>`, left, y(percent), right)
		d.put(`<text x="%v" y="%.1f" text-anchor="end" fill="#59636e">%v%%</text>`, left-8, y(percent)+4, percent)
	}
	for _, load := range curveLoads {
		d.put(`<text x="%.1f" y="%v" text-anchor="middle" fill="#59636e">%v×</text>`, x(load), bottom+20, load)
	}
	d.put(`<text x="%v" y="%v" text-anchor="middle" fill="#59636e">offered load, as a multiple of capacity</text>`, (left+right)/2, bottom+40)

	curve := slices.IndexFunc(results, func(r result) bool { return r.name == overloadPrefix+curveName })
	if curve < 0 {
		return d.finish()
	}
	for i, s := range results[curve].sides {
		var points []string
		for _, load := range curveLoads {
			points = append(points, fmt.Sprintf("%.1f,%.1f", x(load), y(s.median(goodputAt(load)))))
		}
		stroke, legendX := strokes[i%len(strokes)], 24+legendPitch*i
		d.put(`<polyline points="%s" fill="none" stroke-linejoin="round" %s/>`, strings.Join(points, " "), stroke)
		label := s.side
		if tail := s.median(tailAtPeak); !math.IsNaN(tail) {
			label += fmt.Sprintf(", p99 %.0f ms", tail)
		}
		d.put(`<path d="M%d %dh26" %s/>`, legendX, height-20, stroke)
		d.put(`<text x="%d" y="%d">%s</text>`, legendX+32, height-16, html.EscapeString(label))
	}
	return d.finish()
}
