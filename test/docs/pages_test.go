// These tests keep the manual true to the code: its Go compiles and its links resolve.
package docs_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

const root = "../.."

var fence = regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```")

type page struct{ path, text string }

func read(t *testing.T, path string) page {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return page{path, string(text)}
}

// manual returns the pages at the root and under docs.
func manual(t *testing.T) (pages []page) {
	t.Helper()
	for _, pattern := range []string{"*.md", "docs/*.md"} {
		paths, err := filepath.Glob(filepath.Join(root, pattern))
		if len(paths) == 0 {
			t.Fatalf("no page matches %s: %v", pattern, err)
		}
		for _, path := range paths {
			pages = append(pages, read(t, path))
		}
	}
	return pages
}

// prose returns the page without its fenced blocks.
func (p page) prose() string { return fence.ReplaceAllString(p.text, "") }

type snippet struct {
	line int
	code string
}

func (p page) goSnippets() (snippets []snippet) {
	for _, at := range fence.FindAllStringSubmatchIndex(p.text, -1) {
		if p.text[at[2]:at[3]] == "go" {
			snippets = append(snippets, snippet{1 + strings.Count(p.text[:at[4]], "\n"), p.text[at[4]:at[5]]})
		}
	}
	return snippets
}
