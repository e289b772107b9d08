package wire

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

// speller is a tokenizer whose ids are places in a list.
type speller struct {
	Meter
	tokens []string
}

func (s speller) Post(path string, body Body) ([]byte, error) {
	request := gjson.ParseBytes(body.Bytes())
	if path == "/tokenize" {
		return fmt.Appendf(nil, `{"tokens":[%d]}`, slices.Index(s.tokens, request.Get("prompt").Str)), nil
	}
	var text strings.Builder
	for _, id := range request.Get("tokens").Array() {
		text.WriteString(s.tokens[id.Int()])
	}
	return []byte(`{"prompt":` + quoted(text.String()) + `}`), nil
}

func TestIDsThatAreAheadOfTheTextAreTakenBack(t *testing.T) {
	v := vocabulary{meter: speller{tokens: []string{"<think>", "so", " river", "<tool_call>", " then", " a<", "<think>so a"}}}
	for name, c := range map[string]struct{ ids, delivered, want, owed string }{
		"level":                        {",0,1,2", "so river", ",0,1,2", ""},
		"a call begun in that event":   {",0,1,2,3", "so river", ",0,1,2", ""},
		"words held back for a stop":   {",0,1,2,4,4", "so ri", ",0,1,2", "ver"},
		"a token that starts a marker": {",0,1,5", "so a", ",6", ""},
	} {
		if got, owed, err := align(v, []byte(c.ids), "", c.delivered, nil); string(got) != c.want || owed != c.owed || err != nil {
			t.Errorf("%s: got %s, owing %q (%v)", name, got, owed, err)
		}
	}
	if _, _, err := align(v, []byte(",0,1"), "", "other", nil); err == nil {
		t.Error("ids that spell another text passed")
	}
}

func TestASchemaIsCheckedOnlyIfTheCheckWillEnd(t *testing.T) {
	for schema, able := range map[string]bool{
		`{"type":"object","properties":{"next":{"$ref":"#"}},"additionalProperties":false}`:                                                                          true,
		`{"$schema":"http://json-schema.org/draft-04/schema#","$ref":"#/definitions/a","definitions":{"a":{"properties":{"next":{}},"additionalProperties":false}}}`: true,
		`{"$ref":"#"}`: false,
		`{"properties":{"next":{"$ref":"#/$defs/a"}},"$defs":{"a":{"anyOf":[{"not":{"$ref":"#/$defs/a"}}]}}}`: false,
		`{"$ref":"http://schemas.test/a.json"}`: false,
		`{"pattern":"(?=a)"}`:                   false,
		``:                                      false,
	} {
		c := newChecker(shape{schema: schema})
		if c.able != able || c.accepts(`{"next":{}}`) != able || c.accepts(`{"other":1}`) || c.accepts(`{"next":{}} and more`) {
			t.Errorf("%s: able is %t", schema, c.able)
		}
	}
}

func TestALongCallIsHeldInLittleMoreThanItsArguments(t *testing.T) {
	call := mustRead(t, Chat, `{`+question+`}`)
	call.Body(Engine{Continuation: Continuation{Chat: true, ToolCalls: Proof{Proved: true}}})
	more := func(members string) string {
		return `{"choices":[{"delta":{"tool_calls":[{"index":0,` + members + `}]}}]}`
	}
	s, words := call.Stream(), slices.Repeat([]string{more(`"function":{"arguments":"\"word"}`)}, 1000)
	if got := feed(s, sse(append([]string{more(`"id":"c","function":{"name":"f"}`)}, words...)...)); got != "" || s.Delivered() || s.Kept() > 7000 {
		t.Fatalf("%d bytes are kept, and the client got %s", s.Kept(), got)
	}
	want := []ToolCall{{"c", "f", strings.Repeat(`"word`, 1000)}}
	if got := follow(feed(s, sse(finish("tool_calls"))), 1); !slices.Equal(got.Calls(), want) || !got.Whole() {
		t.Errorf("the client got %v", got.Calls())
	}
}

func TestIDsAreNotAskedForWhereTheyWouldNotServe(t *testing.T) {
	engine := Engine{Continuation: Continuation{Chat: true, Way: ByIDs, HidesReasoning: true}}
	for fields, want := range map[string]string{
		question:                                `[true]`,
		question + `,"include_reasoning":false`: `[true,true]`,
		question + `,"include_reasoning":false,"response_format":{"type":"json_object"}`:        `[false]`,
		`"stream":true,"messages":[{"content":[{"type":"image_url","image_url":{"url":"u"}}]}]`: `[]`,
		`"messages":[]`: `[]`,
	} {
		if got := gjson.GetBytes(mustRead(t, Chat, "{"+fields+"}").Body(engine).Bytes(), "[include_reasoning,return_token_ids]").Raw; got != want {
			t.Errorf("%s: got %s, want %s", fields, got, want)
		}
	}
}
