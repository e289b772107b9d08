package config

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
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
	"target", "percentile", "budget", "input-tokens", "output-tokens", "lengths", "prefix-share", "embeddings",
	"peak", "spare", "zones", "growth",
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

// maxLengths bounds a list of lengths.
const maxLengths = 10_000

// Lengths lists requests by their token counts: the prompt's, then the answer's.
type Lengths [][2]int

// ParseLengths reads pairs such as "512/128 40/300".
func ParseLengths(text string) (Lengths, error) {
	var lengths Lengths
	for word := range strings.FieldsSeq(strings.ReplaceAll(text, ",", " ")) {
		in, out, _ := strings.Cut(word, "/")
		input, inErr := strconv.Atoi(in)
		output, outErr := strconv.Atoi(out)
		if inErr != nil || outErr != nil || min(input, output) < 0 || max(input, output) > 1<<24 {
			return nil, invalid.Errorf("%q is not the tokens of a prompt and its answer; write pairs like 512/128 40/300", word)
		}
		lengths = append(lengths, [2]int{input, output})
	}
	if len(lengths) == 0 || len(lengths) > maxLengths {
		return nil, invalid.Errorf("give from 1 to %d pairs, like 512/128 40/300; more belong in a trace", maxLengths)
	}
	return lengths, nil
}

// String writes what ParseLengths reads.
func (l Lengths) String() string {
	words := make([]string, len(l))
	for i, pair := range l {
		words[i] = fmt.Sprintf("%d/%d", pair[0], pair[1])
	}
	return strings.Join(words, " ")
}

// Set implements pflag.Value.
func (l *Lengths) Set(text string) (err error) {
	*l, err = ParseLengths(text)
	return err
}

// Type implements pflag.Value.
func (*Lengths) Type() string { return "pairs" }
