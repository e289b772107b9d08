package wire

import (
	"encoding/json"
	"regexp/syntax"
	"strconv"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
)

// The schema is the client's, and the validator can be neither bounded nor
// stopped. So all that it will be asked to do is measured first.
const (
	maxSchemaBytes  = 256 << 10
	maxSchemaValues = 20_000
	maxSchemaDepth  = 64
	maxSchemaSteps  = 100_000
	maxSchemaHops   = 32
	maxPatternBytes = 1 << 10
)

const draft7 = "http://json-schema.org/draft-07/schema#"

// A checker judges whether a text is a valid object. It is not able to if the shape
// is no schema that it can follow to its end. It keeps only the schema's text, since
// the compiled form is hundreds of times larger and is needed only after a cut.
type checker struct {
	able bool
	// formats is set if the schema names a format, such as a date. The engines'
	// grammars enforce those, and the validator does not.
	formats bool
	schema  string
}

func newChecker(s shape) *checker {
	walk, resolved := compile(s.schema)
	return &checker{resolved != nil, walk.formats, s.schema}
}

func (c *checker) accepts(text string) bool {
	var value any
	if !c.able || json.Unmarshal([]byte(text), &value) != nil {
		return false
	}
	walk, resolved := compile(c.schema)
	return walk.affords(text) && resolved.Validate(value) == nil
}

// compile returns no validator for a schema that cannot be checked.
func compile(text string) (walk schemaWalk, _ *jsonschema.Resolved) {
	var schema jsonschema.Schema
	if !modest(text) || json.Unmarshal([]byte(text), &schema) != nil {
		return walk, nil
	}
	if walk.old = schema.Schema == draft7; !walk.old {
		schema.Schema = "" // the engines do not read it either
	}
	// The walk must see what the validator will, which folds case and merges repeated keys.
	understood, err := json.Marshal(schema)
	if err != nil || json.Unmarshal(understood, &walk.root) != nil || !walk.ends(walk.root, true) {
		return walk, nil
	}
	resolved, err := schema.Resolve(nil) // which loads nothing from elsewhere
	if err != nil {
		return walk, nil
	}
	return walk, resolved
}

// modest reports whether a schema is small and shallow enough to be parsed.
func modest(text string) bool {
	if len(text) > maxSchemaBytes {
		return false
	}
	tokens, depth := json.NewDecoder(strings.NewReader(text)), 0
	for range maxSchemaValues {
		switch token, err := tokens.Token(); {
		case err != nil:
			return true // its end, or an error that the parser will find
		case token == json.Delim('{'), token == json.Delim('['):
			if depth++; depth > maxSchemaDepth {
				return false
			}
		case token == json.Delim('}'), token == json.Delim(']'):
			depth--
		}
	}
	return false
}

// A schemaWalk looks for what a validator would pass over, and for a schema that
// refers to itself without stepping into the value, on which it would never return.
type schemaWalk struct {
	root         any
	old, formats bool
	steps, work  int
	// patterns has the compiled size of each regular expression.
	patterns map[string]int
}

// ends reports whether every schema under a node can be followed to its end.
func (w *schemaWalk) ends(node any, isRoot bool) bool {
	switch node := node.(type) {
	case []any:
		for _, child := range node {
			if !w.ends(child, false) {
				return false
			}
		}
	case map[string]any:
		if _, rebased := node["$id"].(string); rebased && !isRoot || !w.follows(node) || !w.endsInPlace(node, 0) {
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

// follows reports whether the validator would obey one schema's own keywords.
func (w *schemaWalk) follows(schema map[string]any) bool {
	_, format := schema["format"].(string)
	w.formats = w.formats || format
	_, oldTuple := schema["items"].([]any)
	_, newTuple := schema["prefixItems"].([]any)
	if oldTuple && !w.old || newTuple && w.old {
		return false
	}
	keyed, _ := schema["patternProperties"].(map[string]any)
	for pattern := range keyed {
		if !w.notePattern(pattern) {
			return false
		}
	}
	pattern, has := schema["pattern"].(string)
	return !has || w.notePattern(pattern)
}

func (w *schemaWalk) notePattern(pattern string) bool {
	if len(pattern) > maxPatternBytes {
		return false
	}
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return false
	}
	if w.patterns == nil {
		w.patterns = map[string]int{}
	}
	w.patterns[pattern] = patternSize(parsed)
	w.steps += w.patterns[pattern]
	return w.steps <= maxSchemaSteps
}

func patternSize(re *syntax.Regexp) int {
	size := 1 + len(re.Rune)
	if re.Op == syntax.OpCharClass { // one instruction, with a table
		size = 1 + len(re.Rune)/64
	}
	for _, sub := range re.Sub {
		size += patternSize(sub)
	}
	return size * max(re.Min, re.Max, 1)
}

// endsInPlace follows the keywords that apply another schema to the same value.
func (w *schemaWalk) endsInPlace(node any, hops int) bool {
	if w.steps++; hops > maxSchemaHops || w.steps > maxSchemaSteps {
		return false
	}
	schema, _ := node.(map[string]any)
	next, found := w.inPlace(schema)
	for _, other := range next {
		if !w.endsInPlace(other, hops+1) {
			return false
		}
	}
	return found
}

// inPlace lists those schemas, and reports whether every reference was found.
func (w *schemaWalk) inPlace(schema map[string]any) (next []any, found bool) {
	for keyword, value := range schema {
		switch ref, isText := value.(string); keyword {
		case "$ref", "$dynamicRef":
			if target := w.find(ref); target != nil {
				next = append(next, target)
			} else if isText {
				return nil, false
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
	return next, true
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
