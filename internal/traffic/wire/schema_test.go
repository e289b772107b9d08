package wire

import (
	"strings"
	"testing"
)

func TestAnObjectIsHeldIfItsSchemaCannotBeCheckedInFullAndWithinBounds(t *testing.T) {
	list := func(item string, n int) string { return `{"anyOf":[` + strings.Repeat(item+",", n) + `{}]}` }
	for name, c := range map[string]struct {
		schema string
		held   bool
	}{
		"an ordinary one":            {`{"properties":{"format":{"type":"string","pattern":"^[a-z]{1,64}$"},"items":{"items":{"$ref":"#"}}}}`, false},
		"a format":                   {`{"properties":{"at":{"type":"string","format":"date-time"}}}`, true},
		"a tuple of an older draft":  {`{"items":[{"type":"string"}]}`, true},
		"a tuple of a newer draft":   {`{"$schema":"http://json-schema.org/draft-07/schema#","prefixItems":[{"type":"string"}]}`, true},
		"a loop in capitals":         {`{"AllOf":[{"$ref":"#"}]}`, true},
		"a loop in a repeated key":   {`{"properties":{"a":{"$ref":"#/properties/a"}},"properties":{}}`, true},
		"a great many parts":         {list("true", 20_000), true},
		"great depth":                {strings.Repeat(`{"items":`, 100) + "{}" + strings.Repeat("}", 100), true},
		"patterns that grow greatly": {list(`{"pattern":"a{1000}"}`, 500), true},
	} {
		_, got := begin(t, question+`,"response_format":{"type":"json_schema","json_schema":{"schema":`+c.schema+`}}`, content("{"))
		if held := got == ""; held != c.held {
			t.Errorf("%s: held is %t", name, held)
		}
	}
}

func TestACheckThatWouldTakeAgesIsNotBegun(t *testing.T) {
	c := newChecker(shape{schema: `{"allOf":[{"items":{"$ref":"#"}},{"additionalProperties":{"$ref":"#"},"items":{"$ref":"#"}}]}`})
	nested := func(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }
	if wide := "[" + strings.Repeat(`{"name":"a few words"},`, 5000) + "0]"; !c.accepts(nested(8)) || !c.accepts(wide) {
		t.Error("a modest object is refused")
	}
	if c.accepts(nested(60)) { // each level doubles the work
		t.Error("it passed")
	}
}
