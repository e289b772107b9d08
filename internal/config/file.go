package config

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"muster/internal/base/invalid"
)

// FileName is the file that muster reads unless --config names another.
const FileName = "muster.yaml"

const maxPools = 256

// file is what muster.yaml says, before any flag or default.
type file struct {
	path  string
	top   layer // the server's keys, and the pool keys that every pool shares
	pools []namedLayer
	// original is nil unless the file is a shared checklist.
	original Original
	// shared is the keys of --checklist, for the pool that the flags are for.
	shared layer
}

type namedLayer struct {
	name string
	layer
}

// findFile looks in the working folder, then in the state folder.
func findFile(dir string) string {
	for _, path := range []string{FileName, "muster.yml", filepath.Join(dir, FileName)} {
		if _, err := os.Stat(path); err == nil {
			return path
		}
	}
	return ""
}

func readFile(path string) (*file, error) {
	text, err := readText(path)
	if err != nil {
		return nil, invalid.Errorf("cannot read the configuration: %w", err)
	}
	return parseFile(path, text)
}

// fileReader turns a YAML tree into layers, and gathers every mistake on the way.
type fileReader struct {
	path     string
	lines    []string
	problems []error
}

func parseFile(path, text string) (*file, error) {
	root, err := parseYAML(text)
	if err != nil {
		return nil, invalid.Errorf("%s %w", path, err)
	}
	r := fileReader{path: path, lines: lineBreak.Split(text, -1)}
	f := &file{path: path}
	var all, top []entry
	f.original, all = r.checklist(r.entries(root, "the file"))
	for _, e := range all {
		switch {
		case normalKey(e.key) == "pools":
			f.pools = r.pools(e)
		case !strings.HasPrefix(e.key, "x-"): // such a key only holds anchors
			top = append(top, e)
		}
	}
	f.top = r.layer(top, allSettings())
	for _, s := range new(Pool).settings() {
		if g, ok := f.top[s.key]; ok && s.is(own) && len(f.pools) > 0 {
			r.problems = append(r.problems, fmt.Errorf("%s: pools cannot share %s; move it under one pool's name", g.Where, s.key))
		}
	}
	if len(r.problems) > 0 {
		return nil, invalid.Errorf("%w", errors.Join(r.problems[:min(len(r.problems), 10)]...))
	}
	return f, nil
}

func (r *fileReader) where(line int) string { return fmt.Sprintf("%s line %d", r.path, line) }

func (r *fileReader) refuse(line int, format string, a ...any) {
	r.problems = append(r.problems, fmt.Errorf("%s: %w", r.where(line), fmt.Errorf(format, a...)))
}

// entries lists a mapping's keys, each once.
func (r *fileReader) entries(node *yaml.Node, what string) []entry {
	all, err := mapping(node)
	if errors.Is(err, errNoMapping) {
		r.refuse(node.Line, "%s should hold lines of the form key: value, with a plain space after the colon", what)
	} else if err != nil {
		r.problems = append(r.problems, fmt.Errorf("%s %w", r.path, err))
	}
	seen := map[string]int{}
	return slices.DeleteFunc(all, func(e entry) bool {
		if strings.ContainsRune(e.key, '\u00a0') {
			r.refuse(e.line, "%q holds a no-break space, which to YAML is part of the key; use plain spaces", e.key)
			return true
		}
		key := canonicalKey(e.key)
		first, again := seen[key]
		if again {
			r.refuse(e.line, "%s is already given on line %d; keep one", e.key, first)
		} else {
			seen[key] = e.line
		}
		return again
	})
}

func (r *fileReader) pools(section entry) (pools []namedLayer) {
	entries := r.entries(section.value, "pools (each pool's name, with its keys indented below)")
	if len(entries) > maxPools {
		r.refuse(section.line, "there are more than %d pools; run several servers", maxPools)
		return nil
	}
	for _, e := range entries {
		if err := CheckPoolName(e.key); err != nil {
			r.refuse(e.line, "%w", err)
		}
		pools = append(pools, namedLayer{e.key, r.layer(r.entries(e.value, "pool "+e.key), new(Pool).settings())})
	}
	return pools
}

func (r *fileReader) layer(entries []entry, table []setting) layer {
	found := layer{}
	for _, e := range entries {
		s, ok := findSetting(table, canonicalKey(e.key))
		if !ok {
			if len(r.problems) < 10 { // the search for a near key is slow, and the rest are not shown
				r.refuse(e.line, "%s", unknownKey(e.key))
			}
			continue
		}
		texts, err := r.texts(e.value, s.field.shape)
		if err == nil && len(texts) > 0 {
			err = s.field.set(texts)
		}
		switch {
		case err != nil && s.key == "replicas" && isList(e.value):
			r.refuse(e.line, "replicas is a count; list URLs under the key replica")
		case err != nil:
			r.refuse(e.line, "%s: %w", s.key, err)
		case len(texts) > 0:
			found[s.key] = given{texts, Origin{Source: FromFile, Where: r.where(e.line)}}
		}
	}
	return found
}

// texts reads a value as its flag would have it. An empty value gives none.
func (r *fileReader) texts(node *yaml.Node, want shape) ([]string, error) {
	if text, ok := scalar(node); ok {
		if want == argv && text != "" {
			return r.command(node)
		}
		switch text = strings.TrimSuffix(text, "\n"); { // a block keeps its last line break
		case text == "":
			return nil, nil
		case want == filePath:
			return []string{r.locate(text)}, nil
		default:
			return []string{text}, nil
		}
	}
	list, ok := items(node)
	switch {
	case want == limits && ok:
		return []string{strings.Join(list, ",")}, nil
	case want == limits:
		return r.limits(node)
	case want != several && want != argv:
		return nil, errors.New("it takes one value, on the same line as its key")
	case !ok:
		return nil, errors.New("it takes a list of plain values; put quotes around any that holds a colon or a brace")
	default:
		return list, nil
	}
}

// command reads a command that is written as text.
func (r *fileReader) command(node *yaml.Node) ([]string, error) {
	node = follow(node)
	// Escapes keep a quoted value from being matched with its lines, so a comment's end is not known.
	if node.Style&(yaml.SingleQuotedStyle|yaml.DoubleQuotedStyle) != 0 && strings.Contains(node.Value, " # ") {
		return nil, errors.New("it has a comment inside its quotes; move the comment out, or write the command as a block, after |")
	}
	return splitCommand(node.Value, folds(node, r.lines)...)
}

// limits reads a target written as a mapping, such as {ttft: 2s, tpot: 80ms}.
func (r *fileReader) limits(node *yaml.Node) ([]string, error) {
	entries, err := mapping(node)
	if err != nil {
		return nil, fmt.Errorf("%w; write it like {ttft: 2s, tpot: 80ms}", err)
	}
	var parts []string
	for _, e := range entries {
		text, _ := scalar(e.value) // the target's parser refuses a missing value
		if normalKey(e.key) == "percentile" {
			parts = append(parts, "p"+strings.Trim(text, "pP%"))
		} else {
			parts = append(parts, e.key+"="+text)
		}
	}
	return []string{strings.Join(parts, ",")}, nil
}

// locate makes a path in the file independent of where muster is run.
func (r *fileReader) locate(path string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		if home, err := os.UserHomeDir(); err == nil {
			return filepath.Join(home, rest)
		}
	}
	if path == "-" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(filepath.Dir(r.path), path)
}

var (
	camelHump = regexp.MustCompile(`([a-z])([A-Z])`)
	plurals   = map[string]string{"aliases": "alias", "admin-hosts": "admin-host", "allow-fields": "allow-field"}
)

// normalKey lets drain_timeout, drainTimeout and --drain-timeout name one key.
func normalKey(key string) string {
	key = strings.ToLower(camelHump.ReplaceAllString(strings.TrimSpace(key), "$1-$2"))
	return strings.NewReplacer("_", "-", " ", "-").Replace(strings.TrimPrefix(key, "--"))
}

func canonicalKey(key string) string {
	key = normalKey(key)
	return cmp.Or(plurals[key], key)
}

func unknownKey(key string) string {
	normal := canonicalKey(key[:min(len(key), 64)])
	if _, ok := findSetting(new(Config).settings(), normal); ok || normal == "pools" {
		return fmt.Sprintf("%s belongs to the whole server; move it to the top level, unindented", key)
	}
	if normal == "dir" {
		return "the state folder cannot be set in the file; use --dir or MUSTER_DIR"
	}
	nearest, least := "pools", editDistance(normal, "pools")
	for _, s := range allSettings() {
		distance := editDistance(normal, s.key)
		if len(normal) > 3 && strings.Contains(s.key, normal) {
			distance = min(distance, 2)
		}
		if distance < least {
			nearest, least = s.key, distance
		}
	}
	return fmt.Sprintf("unknown key %q; the nearest known key is %q", key, nearest)
}

// editDistance counts the insertions, deletions and replacements from a to b.
func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
