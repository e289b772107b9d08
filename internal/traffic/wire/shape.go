package wire

import (
	"encoding/json"
	"strconv"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/tidwall/gjson"
)

// A shape is the grammar that a request holds its text to. The zero value is free text.
type shape struct {
	// field is the request's member that sets it, and at the place of its value.
	field string
	at    span
	// schema is the JSON schema that says the same, or empty if there is none.
	schema string
}

const anyObject = `{"type":"object"}`

// note reads a request's member. Two that both set a grammar leave no schema.
func (s *shape) note(name string, at span, raw []byte) {
	var schema gjson.Result
	switch name {
	case "response_format":
		switch value := gjson.ParseBytes(raw); value.Get("type").Str {
		case "text":
			return
		case "json_schema":
			schema = value.Get("json_schema.schema")
		case "json_object":
			if schema = value.Get("schema"); !schema.Exists() { // which llama.cpp reads
				schema = gjson.Parse(anyObject)
			}
		}
	case "structured_outputs":
		schema = gjson.GetBytes(raw, "json")
	case "json_schema", "guided_json":
		schema = gjson.ParseBytes(raw)
	case "grammar", "regex", "ebnf", "structural_tag", "guided_regex", "guided_choice", "guided_grammar":
	default:
		return
	}
	if s.field != "" {
		schema = gjson.Result{}
	}
	*s = shape{strings.Clone(name), at, schema.String()} // engines also take a schema inside a string
}

// A checker judges whether a text is a valid object. It is not able to if the
// shape is no schema that it can follow to its end.
type checker struct {
	able   bool
	schema *jsonschema.Resolved
}

func newChecker(s shape) *checker {
	var tree any
	var schema jsonschema.Schema
	if json.Unmarshal([]byte(s.schema), &tree) != nil || json.Unmarshal([]byte(s.schema), &schema) != nil {
		return new(checker)
	}
	if walk := (schemaWalk{root: tree}); !walk.ends(tree, true) {
		return new(checker)
	}
	if schema.Schema != "http://json-schema.org/draft-07/schema#" {
		schema.Schema = "" // the engines do not read it either
	}
	resolved, err := schema.Resolve(nil) // which loads nothing from elsewhere
	return &checker{err == nil, resolved}
}

func (c *checker) accepts(text string) bool {
	var value any
	return c.able && json.Unmarshal([]byte(text), &value) == nil && c.schema.Validate(value) == nil
}

// A schemaWalk looks for a schema that refers to itself without stepping into the
// value, on which a validator would never return.
type schemaWalk struct {
	root  any
	steps int
}

const (
	maxSchemaSteps = 100_000
	maxSchemaHops  = 32
)

// ends reports whether every schema under a node comes to an end.
func (w *schemaWalk) ends(node any, isRoot bool) bool {
	switch node := node.(type) {
	case []any:
		for _, child := range node {
			if !w.ends(child, false) {
				return false
			}
		}
	case map[string]any:
		if _, rebased := node["$id"].(string); rebased && !isRoot || !w.endsInPlace(node, 0) {
			return false
		}
		for _, child := range node {
			if !w.ends(child, false) {
				return false
			}
		}
	}
	return true
}

// endsInPlace follows the keywords that apply another schema to the same value.
func (w *schemaWalk) endsInPlace(node any, hops int) bool {
	if w.steps++; hops > maxSchemaHops || w.steps > maxSchemaSteps {
		return false
	}
	schema, _ := node.(map[string]any)
	var next []any
	for keyword, value := range schema {
		switch ref, isText := value.(string); keyword {
		case "$ref", "$dynamicRef":
			if target := w.find(ref); target != nil {
				next = append(next, target)
			} else if isText {
				return false
			}
		case "not", "if", "then", "else":
			next = append(next, value)
		case "allOf", "anyOf", "oneOf":
			list, _ := value.([]any)
			next = append(next, list...)
		case "dependentSchemas", "dependencies":
			members, _ := value.(map[string]any)
			for _, member := range members {
				next = append(next, member)
			}
		}
	}
	for _, other := range next {
		if !w.endsInPlace(other, hops+1) {
			return false
		}
	}
	return true
}

// find follows a plain JSON pointer into the schema itself, or returns nil.
func (w *schemaWalk) find(ref string) any {
	steps := strings.Split(ref, "/")
	if steps[0] != "#" || strings.ContainsAny(ref, "%~") {
		return nil
	}
	node := w.root
	for _, step := range steps[1:] {
		members, _ := node.(map[string]any)
		list, _ := node.([]any)
		if n, err := strconv.Atoi(step); err == nil && n >= 0 && n < len(list) {
			node = list[n]
		} else {
			node = members[step]
		}
	}
	return node
}
