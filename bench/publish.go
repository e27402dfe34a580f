package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
)

const (
	roundsToPublish = 5

	pageFile    = "performance.md"
	chartFile   = "performance.svg"
	beginMarker = "<!-- BEGIN GENERATED: make bench ARGS=-publish -->"
	endMarker   = "<!-- END GENERATED -->"
)

// A docsPage is the page of figures in a folder. With no folder, its methods do nothing.
type docsPage struct{ dir string }

// prose returns the text on either side of the markers.
func (p docsPage) prose() (before, after string, err error) {
	if p.dir == "" {
		return "", "", nil
	}
	text, err := os.ReadFile(filepath.Join(p.dir, pageFile))
	if err != nil {
		return "", "", err
	}
	before, rest, _ := strings.Cut(string(text), beginMarker)
	_, after, found := strings.Cut(rest, endMarker)
	if !found {
		return "", "", fmt.Errorf("%s needs %s, and then %s", pageFile, beginMarker, endMarker)
	}
	return before, after, nil
}

// publish replaces the figures and the chart, and keeps the prose as it now stands.
func (p docsPage) publish(r report) error {
	before, after, err := p.prose()
	if p.dir == "" || err != nil {
		return err
	}
	write := func(name, text string) error {
		return save(filepath.Join(p.dir, name), func(w io.Writer) error {
			_, err := io.WriteString(w, text)
			return err
		})
	}
	return errors.Join(
		write(pageFile, before+beginMarker+"\n\n"+r.markdown()+"\n"+endMarker+after),
		write(chartFile, chart(r.headline)),
	)
}
