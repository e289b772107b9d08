package e2e

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// layers are the folders of internal/, from the top down. So only cli and serve import config.
var layers = []string{"cli", "serve", "config", "step", "replica", "record", "traffic", "base"}

func TestImportsRunDownward(t *testing.T) {
	listing, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "muster/internal/...").Output()
	if err != nil {
		t.Fatal(err)
	}
	layer := func(path string) (string, bool) {
		rest, internal := strings.CutPrefix(path, "muster/internal/")
		name, _, _ := strings.Cut(rest, "/")
		return name, internal
	}
	for line := range strings.Lines(string(listing)) {
		paths := strings.Fields(line)
		name, _ := layer(paths[0])
		if name == "testkit" {
			continue
		}
		if !slices.Contains(layers, name) {
			t.Errorf("%s is in no layer", paths[0])
		}
		for _, path := range paths[1:] {
			imported, internal := layer(path)
			if internal && slices.Index(layers, imported) < slices.Index(layers, name) {
				t.Errorf("%s imports %s, which is above it", paths[0], path)
			}
		}
	}
}
