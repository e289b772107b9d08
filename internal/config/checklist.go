package config

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"muster/internal/base/invalid"
	"muster/internal/base/printable"
)

// ChecklistKey heads the section that marks a file as a shared checklist.
const ChecklistKey = "checklist"

// checklistKeys are all that a checklist may set. It comes from a stranger, so
// none of them runs a command, opens a file or a port, or names an address or
// a secret. A key that is added to the table is refused until it is listed here.
var checklistKeys = []string{
	"target", "percentile", "budget", "input-tokens", "output-tokens", "lengths", "prefix-share", "embeddings", "workload",
	"peak", "peak-sessions", "spare", "zones", "growth",
	"drill-max-failed", "drill-max-gap", "drill-max-detection", "drill-max-recovery", "drill-min-attainment",
}

// Original is what a checklist's authors found, by figure. The text is theirs
// and is only ever shown.
type Original map[string]string

const maxFigureRunes = 100

// yamlBlock finds the file inside a checklist's Markdown page.
var yamlBlock = regexp.MustCompile("(?ms)\\A(.*?)^ *```yaml *\\r?$(.*?)^ *```")

// readChecklist reads a checklist's muster.yaml, or its page. It refuses any
// other file, so that removing the mark does not lift the limits.
func readChecklist(path string) (*file, error) {
	text, err := readText(path)
	if err != nil {
		return nil, invalid.Errorf("cannot read the checklist: %w", err)
	}
	if block := yamlBlock.FindStringSubmatch(text); block != nil {
		text = strings.Repeat("\n", strings.Count(block[1], "\n")) + block[2] // errors keep the page's line numbers
	}
	f, err := parseFile(path, text)
	if err == nil && f.original == nil {
		return nil, invalid.Errorf("%s has no section %q, so it is not what `muster checklist` wrote; read it before you run muster with it or beside it", path, ChecklistKey)
	}
	return f, err
}

// IsChecklist reports whether the file at path is a checklist, or its page.
func IsChecklist(path string) bool {
	_, err := readChecklist(path)
	return err == nil
}

// checklist takes the original's figures out of a file's entries, if it has
// them, and then refuses every key that a checklist may not set.
func (r *fileReader) checklist(all []entry) (Original, []entry) {
	at := slices.IndexFunc(all, func(e entry) bool { return normalKey(e.key) == ChecklistKey })
	if at < 0 {
		return nil, all
	}
	original := Original{}
	for _, e := range r.entries(all[at].value, ChecklistKey) {
		text, ok := scalar(e.value)
		if !ok {
			r.refuse(e.line, "%s takes one value, on the same line as its key", e.key)
		}
		original[normalKey(e.key)] = fmt.Sprintf("%.*s", maxFigureRunes, printable.Line(text))
	}
	return original, slices.DeleteFunc(slices.Delete(all, at, at+1), func(e entry) bool {
		key := canonicalKey(e.key)
		_, known := findSetting(allSettings(), key)
		refused := (known || key == "pools") && !slices.Contains(checklistKeys, key)
		if refused {
			r.refuse(e.line, "a shared checklist cannot set %s, only a target, a workload, headroom and drill limits. "+
				"Remove the key, and give your own on the command line; if you wrote it yourself, remove the section %q instead", key, ChecklistKey)
		}
		return refused
	})
}
