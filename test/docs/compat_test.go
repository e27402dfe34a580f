package docs_test

import (
	"os/exec"
	"path"
	"strings"
	"testing"
)

// Programs that were written from the manual of baseCommit must keep compiling.
const (
	baseCommit  = "ea39898"
	basePrelude = "internal/doctest/testdata/prelude.go" // Where that commit has its prelude.
)

func TestTheBaseManualStillCompiles(t *testing.T) {
	var pages []page
	for name := range strings.FieldsSeq(git(t, "ls-tree", "--name-only", baseCommit, ".", "docs/")) {
		if path.Ext(name) == ".md" {
			pages = append(pages, readAtBase(t, name))
		}
	}
	compileAll(t, readAtBase(t, basePrelude), pages)
}

func readAtBase(t *testing.T, name string) page {
	t.Helper()
	return page{name + "@" + baseCommit, git(t, "show", baseCommit+":"+name)}
}

func git(t *testing.T, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "git", args...)
	cmd.Dir, cmd.Stderr = root, t.Output()
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("git %v: %v. This test needs a clone with the whole history: try git fetch --unshallow.", args, err)
	}
	return string(out)
}
