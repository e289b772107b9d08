package wire

import (
	"strings"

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
