package e2e

import (
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// TestImportsRunDownward holds the code to the list in docs/architecture.md.
func TestImportsRunDownward(t *testing.T) {
	var order []string
	for _, row := range regexp.MustCompile("(?m)^\\| `([a-z]+)` \\|").FindAllStringSubmatch(readFile(t, "../docs/architecture.md"), -1) {
		order = append(order, row[1])
	}
	listing, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "muster/internal/...").Output()
	if err != nil {
		t.Fatal(err)
	}
	layer := func(path string) (string, bool) {
		rest, internal := strings.CutPrefix(path, "muster/internal/")
		name, _, _ := strings.Cut(rest, "/")
		return name, internal
	}
	unseen := slices.Clone(order)
	for line := range strings.Lines(string(listing)) {
		paths := strings.Fields(line)
		name, _ := layer(paths[0])
		if name == "testkit" {
			continue
		}
		if !slices.Contains(order, name) {
			t.Errorf("docs/architecture.md does not list %s", name)
		}
		unseen = slices.DeleteFunc(unseen, func(listed string) bool { return listed == name })
		for _, path := range paths[1:] {
			if imported, internal := layer(path); internal && slices.Index(order, imported) < slices.Index(order, name) {
				t.Errorf("%s imports %s, which is not listed after it", name, imported)
			}
		}
	}
	if len(unseen) > 0 {
		t.Errorf("docs/architecture.md lists %v, which do not exist", unseen)
	}
}
