package sim

import (
	"cmp"
	"encoding/json"
	"strings"

	"github.com/tidwall/gjson"
)

// usualSchema is what the model writes when it is asked for any JSON, and what it
// guesses when it goes on with an object without the grammar.
var usualSchema = gjson.Parse(`{"properties":{"answer":{"type":"string"}}}`)

func argumentsSchema(parameters json.RawMessage) gjson.Result {
	if schema := gjson.ParseBytes(parameters); schema.Get("properties").IsObject() {
		return schema
	}
	return gjson.Parse(`{"properties":{"text":{"type":"string"}}}`)
}

// instance writes a value of the schema, whose strings have so many words. It
// heeds types, constants, references and bounds, but no pattern or format.
func instance(schema gjson.Result, words int) script {
	w := valueWriter{root: schema, words: words}
	w.value(schema, 0)
	return w.script
}

// A schema may refer to itself, so past these only what it requires is written,
// and past twice these, null.
const (
	deepValue = 8
	longValue = 4096
)

// longestWord is the most characters in a word of the vocabulary, with its space.
const longestWord = 9

type valueWriter struct {
	root   gjson.Result
	words  int
	script script
}

func (w *valueWriter) put(text string) { w.script = w.script.fixed(text) }

func (w *valueWriter) value(schema gjson.Result, depth int) {
	if depth > 2*deepValue || len(w.script) > 2*longValue {
		w.put("null")
		return
	}
	if path, local := strings.CutPrefix(schema.Get("$ref").Str, "#"); local {
		target := w.root
		for name := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '/' }) {
			target = target.Get(gjson.Escape(name))
		}
		w.value(target, depth+1)
		return
	}
	for _, key := range []string{"const", "enum.0"} {
		if constant := schema.Get(key); constant.Exists() {
			w.put(constant.Get("@ugly").Raw)
			return
		}
	}
	for _, key := range []string{"anyOf.0", "oneOf.0", "allOf.0"} {
		if first := schema.Get(key); first.Exists() {
			w.value(first, depth+1)
			return
		}
	}
	spare := depth < deepValue && len(w.script) < longValue
	switch kind := cmp.Or(schema.Get("type").Str, schema.Get("type.0").Str); {
	case kind == "object" || schema.Get("properties").IsObject():
		w.object(schema, depth, spare)
	case kind == "array":
		w.array(schema, depth, spare)
	case kind == "integer" || kind == "number":
		w.put(cmp.Or(schema.Get("minimum").Raw, schema.Get("maximum").Raw, "1"))
	case kind == "boolean":
		w.put("true")
	case kind == "null":
		w.put("null")
	default:
		words := max(w.words, int(schema.Get("minLength").Int()))
		if most := schema.Get("maxLength"); most.Exists() {
			words = min(words, int(most.Int())/longestWord)
		}
		w.script = w.script.fixed(`"`).words(min(words, endless), true).fixed(`"`)
	}
}

func (w *valueWriter) object(schema gjson.Result, depth int, spare bool) {
	required := map[string]bool{}
	for _, name := range schema.Get("required").Array() {
		required[name.Str] = true
	}
	w.put("{")
	comma := ""
	for name, property := range schema.Get("properties").ForEach {
		if spare || required[name.Str] {
			w.put(comma + name.Raw + ":")
			w.value(property, depth+1)
			comma = ","
		}
	}
	w.put("}")
}

func (w *valueWriter) array(schema gjson.Result, depth int, spare bool) {
	items := min(int(schema.Get("minItems").Int()), longValue)
	if most := schema.Get("maxItems"); spare && (!most.Exists() || most.Int() > 0) {
		items = max(items, 1)
	}
	w.put("[")
	for i := range items {
		if i > 0 {
			w.put(",")
		}
		w.value(schema.Get("items"), depth+1)
	}
	w.put("]")
}
