// Package manual holds the generated parts of docs/reference to the code.
// After a change to a command, a setting or a metric, scripts/reference writes
// them again.
package manual

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

var update = flag.Bool("update", false, "write the generated parts of docs/reference again")

// Check fails unless the page of docs/reference has text between the marks of
// the named part. With -update it puts the text there. It returns the page.
func Check(t *testing.T, page, part, text string) string {
	t.Helper()
	root := "."
	for range 6 {
		if _, err := os.Stat(filepath.Join(root, "go.mod")); err == nil {
			break
		}
		root = filepath.Join(root, "..")
	}
	path := filepath.Join(root, "docs", "reference", page)
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	begin, end := fmt.Sprintf("<!-- %s: written by scripts/reference -->\n\n", part), "\n<!-- end -->\n"
	before, rest, _ := strings.Cut(string(data), begin)
	old, after, found := strings.Cut(rest, end)
	if !found {
		t.Fatalf("%s needs the marks %q and %q", page, begin, end)
	}
	want := before + begin + text + end + after
	if *update {
		if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if diff := cmp.Diff(old, text); diff != "" {
		t.Errorf("docs/reference/%s is stale; run scripts/reference (-page +code):\n%s", page, diff)
	}
	return want
}

var markdown = strings.NewReplacer("|", `\|`, "*", `\*`, "<", "&lt;", "$", `\$`)

// Escape keeps plain text from being read as Markdown or as the end of a cell.
func Escape(text string) string { return markdown.Replace(text) }

// Row is one line of a table.
func Row(cells ...string) string { return "| " + strings.Join(cells, " | ") + " |\n" }

// Header is the two lines that begin a table.
func Header(cells ...string) string {
	return Row(cells...) + strings.Repeat("|---", len(cells)) + "|\n"
}
