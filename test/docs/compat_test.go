package docs_test

import "testing"

// Programs that were written from the released manual must keep compiling.
func TestTheReleasedManualStillCompiles(t *testing.T) {
	compileAll(t, read(t, "testdata/released/prelude.go"), []page{read(t, "testdata/released/snippets.md")})
}
