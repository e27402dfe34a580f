package docs_test

import (
	"errors"
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

const preludePath = "testdata/prelude.go"

// unused matches the errors that come only of a snippet's being an excerpt.
var unused = regexp.MustCompile(`declared and not used|imported (as \w+ )?and not used`)

// compiler runs Go's type checker on a snippet beside the prelude, against the packages as they are built now.
type compiler struct {
	files    *token.FileSet
	prelude  *ast.File
	header   string
	importer types.Importer
}

func newCompiler(t *testing.T, source page) *compiler {
	t.Helper()
	c := &compiler{files: token.NewFileSet()}
	var err error
	if c.prelude, err = parser.ParseFile(c.files, source.path, source.text, 0); err != nil {
		t.Fatal(err)
	}
	c.header = source.text[:c.files.Position(c.prelude.Decls[0].End()).Offset]

	list := exec.CommandContext(t.Context(), "go", "list", "-export", "-deps", "-f", "{{.ImportPath}}\t{{.Export}}\t{{.Dir}}")
	for _, spec := range c.prelude.Imports {
		list.Args = append(list.Args, strings.Trim(spec.Path.Value, `"`))
	}
	list.Stderr = t.Output()
	out, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	exports := map[string]string{}
	for line := range strings.Lines(string(out)) {
		fields := strings.Split(strings.TrimSuffix(line, "\n"), "\t")
		exports[fields[0]] = fields[1]
		// Reading a package's folder keeps go test from reusing a cached result after the package changes.
		if _, err := os.ReadDir(fields[2]); err != nil {
			t.Fatal(err)
		}
	}
	c.importer = importer.ForCompiler(c.files, "gc", func(path string) (io.ReadCloser, error) {
		if exports[path] == "" {
			return nil, fmt.Errorf("%s does not import it", source.path)
		}
		return os.Open(exports[path])
	})
	return c
}

func (c *compiler) compile(path string, s snippet) error {
	file, err := c.parse(fmt.Sprintf("//line %s:%d:1\n%s", path, s.line, s.code))
	if err != nil {
		return err
	}
	var errs []error
	config := types.Config{Importer: c.importer, Error: func(err error) {
		if !unused.MatchString(err.Error()) {
			errs = append(errs, err)
		}
	}}
	_, _ = config.Check("manual", c.files, []*ast.File{c.prelude, file}, nil) // Error gets every error.
	return errors.Join(errs...)
}

// parse reads code as statements, as fields of a ServerConfig, or as declarations with or without imports of their own.
func (c *compiler) parse(code string) (*ast.File, error) {
	header := c.header
	if strings.Contains(code, "\nimport ") {
		header = "package manual"
	}
	var errs []error
	for _, form := range []string{"func _() error {\n%s\nreturn nil\n}", "var _ = interceptors.ServerConfig{\n%s}", "%s"} {
		file, err := parser.ParseFile(c.files, "", header+"\n"+fmt.Sprintf(form, code), 0)
		if err == nil {
			return file, nil
		}
		errs = append(errs, err)
	}
	return nil, errors.Join(errs...)
}

func TestGoSnippetsCompile(t *testing.T) { compileAll(t, read(t, preludePath), manual(t)) }

// compileAll checks every Go snippet of the pages.
func compileAll(t *testing.T, prelude page, pages []page) {
	t.Helper()
	c := newCompiler(t, prelude)
	count := 0
	for _, p := range pages {
		for _, s := range p.goSnippets() {
			count++
			if err := c.compile(p.path, s); err != nil {
				t.Error(err)
			}
		}
	}
	if count == 0 {
		t.Error("the manual has no Go snippet")
	}
	t.Logf("%d snippets", count)
}

func TestWrongSnippetsDoNotCompile(t *testing.T) {
	c := newCompiler(t, read(t, preludePath))
	for code, want := range map[string]string{
		"guard.Shut()\n":                       "guard.Shut undefined",
		"Rules: 5,\n":                          "cannot use 5",
		"func f() int { return addr }\n":       "cannot use addr",
		"import \"example.com/nothing\"\n":     "could not import",
		"x := interceptors.DialOptions(nil)\n": "assignment mismatch",
		"if {\n":                               "missing condition",
	} {
		if err := c.compile("page.md", snippet{1, code}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", code, err, want)
		}
	}
}
