package main

import (
	"fmt"
	"html"
	"math"
	"strings"
)

// A drawing is an SVG picture. It brings its own background, so it reads the same on a light page and a dark one.
type drawing struct{ svg strings.Builder }

func newDrawing(height int, title, subtitle string) *drawing {
	const width = 680
	d := &drawing{}
	d.put(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="13" fill="#1f2328">`, width, height)
	d.put(`<rect width="%d" height="%d" rx="8" fill="#f6f8fa"/>`, width, height)
	d.put(`<text x="16" y="26" font-size="15" font-weight="bold">%s</text>`, title)
	d.put(`<text x="16" y="45" fill="#59636e">%s</text>`, subtitle)
	return d
}

func (d *drawing) put(format string, args ...any) { fmt.Fprintf(&d.svg, format+"\n", args...) }

func (d *drawing) finish() string { return d.svg.String() + "</svg>\n" }

// chart draws each row's ratio as a bar, and its target as a tick.
func chart(results []result) string {
	const (
		top, pitch = 60, 26
		left, span = 150.0, 370.0
	)
	most := 1.0
	for _, r := range results {
		most = max(most, r.ratio(), r.target)
	}
	x := func(ratio float64) float64 { return left + span*ratio/most }
	bottom := top + pitch*len(results)

	d := newDrawing(bottom+28, "Throughput, as a multiple of the fastest peer's", "A black tick is a target, and an orange bar falls short of it.")
	d.put(`<rect x="%.1f" y="%d" width="1" height="%d" fill="#8c959f"/>`, x(1), top-4, bottom-top+4)
	d.put(`<text x="%.1f" y="%d" text-anchor="middle" fill="#59636e">peer</text>`, x(1), bottom+15)
	for i, r := range results {
		y, colour := top+pitch*i, "#54aeff"
		if r.ratio() < r.target {
			colour = "#fb8f44"
		}
		d.put(`<text x="%.1f" y="%d" text-anchor="end">%s</text>`, left-8, y+13, html.EscapeString(r.name))
		d.put(`<rect x="%.1f" y="%d" width="%.1f" height="16" fill="%s"/>`, left, y, x(r.ratio())-left, colour)
		d.put(`<text x="%.1f" y="%d" text-anchor="end" font-weight="bold">%.2f×</text>`, left+span+62, y+13, math.Floor(r.ratio()*100)/100)
		if r.target > 0 {
			d.put(`<rect x="%.1f" y="%d" width="2" height="22"/>`, x(r.target)-1, y-3)
			d.put(`<text x="%.1f" y="%d" fill="#59636e">target %v</text>`, left+span+72, y+13, r.target)
		}
	}
	return d.finish()
}
