package main

import (
	"encoding/xml"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestHeadlineRows(t *testing.T) {
	var got []string
	for _, r := range rows() {
		if !r.brief && r.scene == nil {
			got = append(got, r.name)
		}
	}
	want := strings.Fields("bucket keyed-1k keyed-1m redis-limit-spread redis-limit-hot dedupe-memory dedupe-sqlite dedupe-redis dedupe-postgres end-to-end")
	if !slices.Equal(got, want) {
		t.Errorf("the TSV would hold %v", got)
	}
}

func TestPublish(t *testing.T) {
	steady := func(rate float64) func(*turn) error {
		return reporting(slices.Repeat([]float64{rate}, roundsToPublish)...)
	}
	const old = "before\n" + beginMarker + "stale" + endMarker + "\nafter\n"
	for name, c := range map[string]struct {
		page, rows, wantErr string
		rounds              int
	}{
		"all rows":   {old, ".", "", 5},
		"some rows":  {old, "main", "leave none out", 5},
		"few rounds": {old, ".", "at least 5", 4},
		"no markers": {"prose", ".", "needs <!--", 5},
	} {
		t.Run(name, func(t *testing.T) {
			cfg := testConfig(t, c.rounds)
			cfg.docs, cfg.rows = cfg.dir, *regexp.MustCompile(c.rows)
			read := func(name string) string { text, _ := os.ReadFile(filepath.Join(cfg.dir, name)); return string(text) }
			if err := os.WriteFile(filepath.Join(cfg.dir, pageFile), []byte(c.page), 0o600); err != nil {
				t.Fatal(err)
			}
			err := run(cfg, []row{
				{name: "main", target: 2, ours: steady(30), peers: []side{{"peer", steady(10)}}, beside: []side{{"limit", steady(99)}}},
				{name: "extra", brief: true, ours: steady(5), peers: []side{{"peer", steady(10)}}},
				{name: "all-ours", scene: &scene{columns: []column{atLeast(perSecond, 5)}}, variants: []side{{"a", steady(6)}, {"b", steady(4)}}},
			}, io.Discard, io.Discard)
			page := read(pageFile)
			if c.wantErr != "" {
				if err == nil || !strings.Contains(err.Error(), c.wantErr) || page != c.page {
					t.Errorf("error = %v, want %q and the page untouched:\n%s", err, c.wantErr, page)
				}
				return
			}
			for _, want := range []string{
				"before\n" + beginMarker, endMarker + "\nafter\n", "| main | 30 | 10 | 3.000 | 2 | peer | met |",
				"median of 3 rounds", "| extra | 5 | 10 | 0.500 | - |", "| 6.00 | 4.00 | >= 5: SHORT |",
			} {
				if err != nil || !strings.Contains(page, want) || strings.Contains(page, "stale") {
					t.Errorf("error %v, or no %q in:\n%s", err, want, page)
				}
			}
			svg := read(chartFile)
			if err := xml.Unmarshal([]byte(svg), new(struct{})); err != nil || !strings.Contains(svg, "3.00×") {
				t.Errorf("bad chart, %v:\n%s", err, svg)
			}
			if strings.Contains(svg+read("bench.tsv"), "extra") {
				t.Error("a brief row is in the chart or the TSV")
			}
		})
	}
}
