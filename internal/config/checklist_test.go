package config

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const sharedChecklist = "target: ttft=1s\nspare: 2\nchecklist:\n  one-replica: \"4/s\\e[2J\"\n"

func writeIn(t *testing.T, dir, name, text string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestAChecklistSetsOnlyItsOwnKeys(t *testing.T) {
	keys := []string{"pools", "Start_Command"}
	for _, s := range allSettings() {
		if !slices.Contains(checklistKeys, s.key) {
			keys = append(keys, s.key)
		} else if s.private() || s.field.shape == filePath || s.field.shape == argv {
			t.Errorf("a checklist may set %s", s.key)
		}
	}
	for _, key := range keys {
		for _, text := range []string{key + ": x\n" + sharedChecklist, sharedChecklist + key + ": x\n", "Checklist:\n" + key + ": x\n"} {
			_, err := parseFile(FileName, text)
			wantInvalid(t, err, "a shared checklist cannot set "+canonicalKey(key))
		}
	}
}

func TestTheChecklistFlagTrustsNoFileThatCameWithIt(t *testing.T) {
	dir := t.TempDir()
	shared := writeIn(t, dir, "post.md", "# A post\n\n```yaml\n"+sharedChecklist+"```\n\n```sh\nmuster up\n```\n")
	beside := writeIn(t, dir, FileName, "command: engine {port}\ntarget: e2e=9s\n")

	_, err := new(Flags).Resolve(Inputs{Dir: dir, Checklist: beside})
	wantInvalid(t, err, "not what `muster checklist` wrote")

	c, err := new(Flags).Resolve(Inputs{Dir: dir, Checklist: shared})
	if err != nil || c.Pools[0].Command != nil || c.Pools[0].Spare != 2 || strings.Contains(c.Original["one-replica"], "\x1b") {
		t.Fatalf("got %+v, %v", c, err)
	}
	wantInvalid(t, c.CheckServable(), "a checklist names no engine")

	// A file that the operator names is the operator's own.
	c, err = new(Flags).Resolve(Inputs{Dir: dir, File: beside, Checklist: shared})
	if err != nil || c.CheckServable() != nil || c.Pools[0].Target.String() != "ttft=1s" || c.Pools[0].Origin("spare").Where != shared+" line 5" {
		t.Errorf("got %+v, %v", c, err)
	}
}
