package config

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"
)

// The parser's time grows faster than its input, so both are bounded.
const (
	maxTokens  = 50_000
	maxNesting = 32
)

// document is a YAML tree read as text: a value keeps the spelling that the
// operator gave it, so 010, 1.10 and "no" reach a command unchanged.
type document struct {
	root    ast.Node
	anchors map[string]ast.Node
}

type entry struct {
	key   string
	line  int
	value ast.Node
}

var (
	indentation   = regexp.MustCompile(`(?m)^[ \t\x{a0}]+`)
	tabIndented   = regexp.MustCompile(`(?m)^ *\t[ \t]*[^\s#]`)
	spaceIndented = regexp.MustCompile(`(?m)^ +[^\s#]`)
	// A file copied from a post may come with its Markdown fence.
	codeFence = regexp.MustCompile("(?m)^```\\w*[ \\t]*$")
	// Editors indent with tabs, and text pasted from a page brings no-break spaces.
	plainSpaces = strings.NewReplacer("\t", "        ", "\u00a0", " ")
)

// parseYAML returns errors that start with "line N".
func parseYAML(text string) (_ *document, err error) {
	// A server parses the file at each reload, and must outlive any fault that it finds in the parser.
	defer func() {
		if fault := recover(); fault != nil {
			err = fmt.Errorf("line 1 or later: this is not YAML that can be read (%v)", fault)
		}
	}()
	if tab := tabIndented.FindStringIndex(text); tab != nil && spaceIndented.MatchString(text) {
		return nil, fmt.Errorf("line %d: it is indented with a tab and other lines with spaces, so its depth is in doubt; use spaces throughout",
			1+strings.Count(text[:tab[0]], "\n"))
	}
	text = indentation.ReplaceAllStringFunc(codeFence.ReplaceAllString(text, ""), plainSpaces.Replace)
	tokens := lexer.Tokenize(strings.NewReplacer("\u00a0", " ", ":\t", ": ", "-\t", "- ").Replace(text))
	if err := checkSize(tokens); err != nil {
		return nil, err
	}
	tree, err := parser.Parse(tokens, 0, parser.AllowDuplicateMapKey())
	if err != nil {
		return nil, syntaxError(err)
	}
	doc := &document{anchors: map[string]ast.Node{}}
	for _, part := range tree.Docs {
		if _, isDirective := part.Body.(*ast.DirectiveNode); part.Body == nil || isDirective {
			continue
		}
		if doc.root != nil {
			return nil, fmt.Errorf("line %d: a second document starts here; remove the --- above it", lineOf(part.Body))
		}
		doc.root = part.Body
		for _, node := range ast.Filter(ast.AnchorType, part.Body) {
			if anchor, ok := node.(*ast.AnchorNode); ok {
				doc.anchors[anchor.Name.String()] = anchor.Value
			}
		}
	}
	return doc, nil
}

func checkSize(tokens token.Tokens) error {
	depth := 0
	for i, t := range tokens {
		switch t.Type {
		case token.SequenceStartType, token.MappingStartType:
			depth++
		case token.SequenceEndType, token.MappingEndType:
			depth = max(0, depth-1)
		}
		if i > maxTokens || depth > maxNesting || (t.Type == token.SequenceEntryType && t.Position.Column > 8*maxNesting) {
			return fmt.Errorf("line %d: the file is too long or too deeply nested to be muster's configuration", t.Position.Line)
		}
	}
	return nil
}

// syntaxError leaves out the library's excerpt of the file, which may hold a key.
func syntaxError(err error) error {
	line, message := 1, err.Error()
	if located, ok := errors.AsType[yaml.Error](err); ok && located.GetToken() != nil {
		line, message = located.GetToken().Position.Line, located.GetMessage()
	}
	return fmt.Errorf("line %d: this is not valid YAML (%s); check the indentation, and put quotes around a value that holds a colon, a brace or a star",
		line, message)
}

func lineOf(node ast.Node) int {
	if entries, ok := node.(*ast.MappingNode); ok && len(entries.Values) > 0 {
		node = entries.Values[0].Key
	}
	if node == nil || node.GetToken() == nil {
		return 1
	}
	return node.GetToken().Position.Line
}

// resolve looks through anchors, aliases and tags. An alias that leads nowhere
// comes back as it is, and fits no setting.
func (d *document) resolve(node ast.Node) ast.Node {
	for range maxNesting {
		switch n := node.(type) {
		case *ast.AnchorNode:
			node = n.Value
		case *ast.TagNode:
			node = n.Value
		case *ast.AliasNode:
			if anchored, ok := d.anchors[n.Value.String()]; ok {
				node = anchored
			}
		default:
			return node
		}
	}
	return node
}

func (d *document) scalar(node ast.Node) (string, bool) {
	switch n := d.resolve(node).(type) {
	case nil, *ast.NullNode:
		return "", true
	case *ast.StringNode:
		return withoutCurlyQuotes(n.Value), true
	case *ast.LiteralNode:
		return strings.TrimSpace(n.Value.Value), true
	case *ast.IntegerNode, *ast.FloatNode, *ast.BoolNode, *ast.InfinityNode, *ast.NanNode, *ast.MergeKeyNode:
		return n.GetToken().Value, true
	default:
		return "", false
	}
}

// withoutCurlyQuotes undoes a word processor's quotes, which YAML takes as text.
func withoutCurlyQuotes(text string) string {
	for _, pair := range [][2]string{{"“", "”"}, {"‘", "’"}} {
		if inner, ok := strings.CutPrefix(text, pair[0]); ok && strings.HasSuffix(inner, pair[1]) {
			return strings.TrimSuffix(inner, pair[1])
		}
	}
	return text
}

// mapping takes an empty value as a mapping with no keys.
func (d *document) mapping(node ast.Node) (entries []entry, ok bool) {
	mapping, ok := d.resolve(node).(*ast.MappingNode)
	if !ok {
		text, isScalar := d.scalar(node)
		return nil, isScalar && text == ""
	}
	for _, pair := range mapping.Values {
		key, ok := d.scalar(pair.Key)
		if !ok {
			return nil, false
		}
		entries = append(entries, entry{key, lineOf(pair.Key), pair.Value})
	}
	return entries, true
}

func (d *document) isList(node ast.Node) bool {
	_, ok := d.resolve(node).(*ast.SequenceNode)
	return ok
}

// items reads a list of plain values.
func (d *document) items(node ast.Node) (items []string, ok bool) {
	sequence, ok := d.resolve(node).(*ast.SequenceNode)
	if !ok {
		return nil, false
	}
	for _, item := range sequence.Values {
		text, ok := d.scalar(item)
		if !ok {
			if text, ok = d.placeholder(item); !ok {
				return nil, false
			}
		}
		items = append(items, text)
	}
	return items, true
}

// placeholder reads an unquoted {port}, which to YAML is a mapping with one empty key.
func (d *document) placeholder(node ast.Node) (string, bool) {
	mapping, ok := d.resolve(node).(*ast.MappingNode)
	if !ok || !mapping.IsFlowStyle || len(mapping.Values) != 1 {
		return "", false
	}
	key, keyOK := d.scalar(mapping.Values[0].Key)
	text, valueOK := d.scalar(mapping.Values[0].Value)
	return "{" + key + "}", keyOK && valueOK && text == ""
}
