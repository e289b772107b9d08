package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"
)

// The file is read as a tree of nodes, so that a value keeps the spelling that
// the operator gave it: 010, 1.10 and "no" reach a command unchanged.

type entry struct {
	key   string
	line  int
	value *yaml.Node
}

var (
	lineBreak        = regexp.MustCompile(`\r\n|[\r\n\x{85}\x{2028}\x{2029}]`)
	versionDirective = regexp.MustCompile(`(?m)^%YAML 1\.2`)
)

// parseYAML returns the file's one document, which is nil if it is empty. Its
// errors start with "line N".
func parseYAML(text string) (root *yaml.Node, err error) {
	for i, line := range lineBreak.Split(text, -1) { // the library refuses these too, but names no line
		if strings.ContainsFunc(line, func(r rune) bool { return unicode.IsControl(r) && r != '\t' }) {
			return nil, fmt.Errorf("line %d: it holds a control character, which YAML does not allow; save the file as UTF-8 text", i+1)
		}
	}
	// The library reads YAML 1.2, but refuses a file that says so.
	text = versionDirective.ReplaceAllString(text, "%YAML 1.1")
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, syntaxError(err, text)
		case isEmpty(document.Content[0]):
		case root != nil:
			return nil, fmt.Errorf("line %d: a second document starts here; remove the --- above it", document.Content[0].Line)
		default:
			root = document.Content[0]
			if err := checkUnicode(root); err != nil {
				return nil, err
			}
		}
	}
}

var (
	libraryError  = regexp.MustCompile(`^(?:yaml: )?(?:unmarshal errors:\s+)?(?:line (\d+): )?([^\n]*)`)
	unknownAnchor = regexp.MustCompile(`^unknown anchor '(.*)' referenced$`)
)

// explain takes the library's error apart. It names no line for some, which are taken to be near.
func explain(err error, near int) (line, message string) {
	parts := libraryError.FindStringSubmatch(err.Error())
	return cmp.Or(parts[1], fmt.Sprint(near)), parts[2]
}

func syntaxError(err error, text string) error {
	line, message := explain(err, 1)
	if name := unknownAnchor.FindStringSubmatch(message); name != nil {
		before, _, _ := strings.Cut(text, "*"+name[1])
		line = fmt.Sprint(len(lineBreak.Split(before, -1)))
	}
	return fmt.Errorf("line %s: this is not valid YAML (%s); from there on, indent with spaces and never a tab, "+
		"and put quotes around a value that holds a colon, a brace or a star", line, message)
}

func checkUnicode(node *yaml.Node) error {
	if strings.ContainsRune(node.Value, unicode.ReplacementChar) {
		return fmt.Errorf("line %d: a value is not Unicode text; save the file as UTF-8", node.Line)
	}
	for _, inner := range node.Content {
		if err := checkUnicode(inner); err != nil {
			return err
		}
	}
	return nil
}

// follow returns the node that an alias stands for, or else node.
func follow(node *yaml.Node) *yaml.Node { return cmp.Or(node.Alias, node) }

func isEmpty(node *yaml.Node) bool { return node == nil || node.ShortTag() == "!!null" }

func isList(node *yaml.Node) bool { return follow(node).Kind == yaml.SequenceNode }

func scalar(node *yaml.Node) (string, bool) {
	if isEmpty(node) {
		return "", true
	}
	return follow(node).Value, follow(node).Kind == yaml.ScalarNode
}

var errNoMapping = errors.New("not a mapping")

// mapping lists a mapping's keys, those that it merges included, in the file's
// order. An empty value has none.
func mapping(node *yaml.Node) (entries []entry, err error) {
	if isEmpty(node) {
		return nil, nil
	}
	if node = follow(node); node.Kind != yaml.MappingNode {
		return nil, errNoMapping
	}
	var values map[string]yaml.Node
	if err := node.Decode(&values); err != nil {
		line, message := explain(err, node.Line)
		return nil, fmt.Errorf("line %s: %s", line, strings.Replace(message, "already defined at", "is already given on", 1))
	}
	keyLines := map[string]int{}
	for pair := range slices.Chunk(node.Content, 2) {
		keyLines[pair[0].Value] = pair[0].Line
	}
	for key, value := range values {
		entries = append(entries, entry{key, cmp.Or(keyLines[key], value.Line), &value})
	}
	slices.SortFunc(entries, func(a, b entry) int {
		return cmp.Or(cmp.Compare(a.line, b.line), cmp.Compare(a.value.Column, b.value.Column), cmp.Compare(a.key, b.key))
	})
	return entries, nil
}

// items reads a list of plain values. An unquoted {port}, which to YAML is a
// mapping with one empty key, counts as one.
func items(node *yaml.Node) (texts []string, ok bool) {
	if !isList(node) {
		return nil, false
	}
	for _, item := range follow(node).Content {
		switch item = follow(item); {
		case item.Kind == yaml.ScalarNode:
			texts = append(texts, item.Value)
		case item.Kind == yaml.MappingNode && len(item.Content) == 2 && item.Style&yaml.FlowStyle != 0 && isEmpty(item.Content[1]):
			texts = append(texts, "{"+item.Content[0].Value+"}")
		default:
			return nil, false
		}
	}
	return texts, true
}

// folds returns the offsets in a scalar's value at which YAML joined two of the
// file's lines with a space. A command's comments and continuations end there.
func folds(node *yaml.Node, lines []string) (offsets []int) {
	node = follow(node)
	rest := node.Value
	if node.Style&(yaml.FoldedStyle|yaml.LiteralStyle) == 0 && node.Line <= len(lines) {
		// The value begins on the node's own line, as the longest end of that line that it starts with.
		first := strings.TrimSpace(lines[node.Line-1])
		for !strings.HasPrefix(rest, first) {
			first = first[1:]
		}
		rest = rest[len(first):]
	}
	for _, line := range lines[min(node.Line, len(lines)):] {
		if line = strings.TrimSpace(line); line == "" {
			continue
		}
		offsets = append(offsets, len(node.Value)-len(rest))
		var found bool
		if rest, found = strings.CutPrefix(strings.TrimLeftFunc(rest, unicode.IsSpace), line); !found || rest == "" {
			break
		}
	}
	return offsets
}
