package sim_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/tidwall/gjson"

	"muster/internal/replica/sim"
)

var (
	twoTools  = []fields{{"type": "function", "function": fields{"name": "find"}}, {"type": "function", "function": fields{"name": "read_file"}}}
	anyObject = fields{"type": "json_object"}
)

// parts is what a client makes of a stream, without the calls' ids.
type parts struct{ reasoning, text, calls, finish string }

func partsOf(list []gjson.Result) (p parts) {
	for _, chunk := range list {
		delta := chunk.Get("choices.0.delta")
		p.reasoning, p.text = p.reasoning+delta.Get("reasoning").Str, p.text+delta.Get("content").Str
		for _, call := range delta.Get("tool_calls").Array() {
			p.calls += call.Get("function.name").Str + call.Get("function.arguments").Str
		}
		p.finish = chunk.Get("choices.0.finish_reason").Str
	}
	return p
}

// resumed sends body again with the ids of sent.
func resumed(t *testing.T, url string, body fields, sent []gjson.Result) []gjson.Result {
	t.Helper()
	var ids []int64
	for _, chunk := range sent {
		for _, id := range append(chunk.Get("prompt_token_ids").Array(), chunk.Get("choices.0.token_ids").Array()...) {
			ids = append(ids, id.Int())
		}
	}
	return chunks(t, url, with(body, fields{"kv_transfer_params": fields{"prompt_token_ids": ids}}))
}

func thinker(t *testing.T) string {
	return sim.Start(t, sim.Options{Speed: fast, ReasoningTokens: 4, AnswerTokens: 6}).URL + chatPath
}

func TestIDsResumeAnythingButTheInsideOfACallOrAnObject(t *testing.T) {
	first, second := thinker(t), thinker(t)
	for name, c := range map[string]struct {
		body   fields
		broken func(sent parts, marks int) bool
	}{
		"text":   {fields{"messages": turns("why")}, func(parts, int) bool { return false }},
		"calls":  {fields{"messages": turns("sim:calls=2 sim:preamble=3 sim:string=2"), "tools": twoTools}, func(_ parts, marks int) bool { return marks%2 == 1 && marks > 2 }},
		"object": {fields{"messages": turns("why"), "response_format": anyObject}, func(sent parts, _ int) bool { return sent.text != "" }},
	} {
		body := with(c.body, fields{"return_token_ids": true})
		list := chunks(t, first, body)
		whole, marks := partsOf(list), 0
		for cut := 1; cut < len(list)-1; cut++ {
			if id := list[cut-1].Get("choices.0.token_ids.0").Int(); id >= 256 && id < 512 {
				marks++
			}
			got := partsOf(slices.Concat(list[:cut], resumed(t, second, body, list[:cut])))
			if broken := c.broken(partsOf(list[:cut]), marks); (got != whole) != broken {
				t.Errorf("%s cut at %d, should differ: %v\n got %q\nwant %q", name, cut, broken, got, whole)
			}
		}
	}
}

func TestAnObjectGoesOnOnlyWithoutItsGrammar(t *testing.T) {
	url, body := thinker(t), fields{"messages": turns("why"), "return_token_ids": true}
	list := chunks(t, url, with(body, fields{"response_format": anyObject}))
	sent := list[:len(list)-6]
	if got := partsOf(slices.Concat(sent, resumed(t, url, body, sent))); got != partsOf(list) || !json.Valid([]byte(got.text)) {
		t.Errorf("got %q, want %q", got, partsOf(list))
	}
}

func TestIDsSpellTheAnswerWithItsMarks(t *testing.T) {
	url := thinker(t)
	reply := ask(t, url, fields{"messages": turns("why"), "return_token_ids": true})
	spelled := ask(t, strings.TrimSuffix(url, chatPath)+"/detokenize", fields{"tokens": reply.Get("choices.0.token_ids").Value()})
	if want := "<think>" + reply.Get("choices.0.message.reasoning").Str + "</think>" + textOf(reply); spelled.Get("prompt").Str != want {
		t.Errorf("got %s, want %q", spelled.Raw, want)
	}
}

func TestTheTemplateClosesReasoningUnlessItIsToldOtherwise(t *testing.T) {
	for _, open := range []bool{false, true} {
		url := sim.Start(t, sim.Options{Speed: fast, ReasoningTokens: 4, AnswerTokens: 6, OpenReasoning: open}).URL + chatPath
		list := chunks(t, url, fields{"messages": turns("why")})
		for cut, inReasoning := range map[int]bool{3: true, 7: false} {
			sent := partsOf(list[:cut])
			rest := chunks(t, url, fields{"messages": append(turns("why"), fields{"role": "assistant", "reasoning": sent.reasoning, "content": sent.text})})
			if got := partsOf(slices.Concat(list[:cut], rest)); (got == partsOf(list)) != (open || !inReasoning) {
				t.Errorf("open %v, cut at %d: got %q of %q", open, cut, got, partsOf(list))
			}
		}
	}
}

func TestHiddenReasoningHidesTheIDsAndIsCounted(t *testing.T) {
	reply := ask(t, thinker(t), fields{"messages": turns("why"), "return_token_ids": true, "include_reasoning": false, "stream": true, "stream_options": fields{"include_usage": true}}).Raw
	if strings.Contains(reply, `"token_ids"`) || strings.Contains(reply, `"reasoning"`) || !strings.Contains(reply, `"completion_tokens":12`) {
		t.Error(reply)
	}
}

func TestToolChoiceForcesCalls(t *testing.T) {
	url := thinker(t)
	for want, choice := range map[string]any{
		`["find","read_file","find"] tool_calls`: "required", ` stop`: "none",
		`["read_file"] stop`: fields{"type": "function", "function": fields{"name": "read_file"}},
	} {
		reply := ask(t, url, fields{"messages": turns("sim:calls=3"), "tools": twoTools, "tool_choice": choice}).Get("choices.0")
		if got := reply.Get("message.tool_calls.#.function.name").Raw + " " + reply.Get("finish_reason").Str; got != want {
			t.Errorf("%v: got %s, want %s", choice, got, want)
		}
	}
}

func TestStructuredOutputFollowsItsSchema(t *testing.T) {
	raw := json.RawMessage(`{"type":"object","required":["name","tags","age","kind","next"],"additionalProperties":false,"properties":{
		"name":{"type":"string","maxLength":20},"tags":{"type":"array","minItems":2,"items":{"type":["string","null"]}},"age":{"type":"integer","minimum":18},
		"kind":{"enum":["a b","c"]},"next":{"$ref":"#/$defs/node"}},"$defs":{"node":{"type":"object","properties":{"ok":{"type":"boolean"},"child":{"$ref":"#/$defs/node"}}}}}`)
	text := textOf(ask(t, thinker(t), fields{"messages": turns("sim:string=40"), "response_format": fields{"type": "json_schema", "json_schema": fields{"schema": raw}}}))
	var schema jsonschema.Schema
	var value any
	if err := json.Unmarshal(raw, &schema); err != nil {
		t.Fatal(err)
	}
	resolved, err := schema.Resolve(nil)
	if err == nil {
		err = json.Unmarshal([]byte(text), &value)
	}
	if err == nil {
		err = resolved.Validate(value)
	}
	if err != nil {
		t.Errorf("%v in %s", err, text)
	}
}

func TestEachChoiceCanBeContinuedAlone(t *testing.T) {
	url := sim.Start(t, sim.Options{Speed: fast, AnswerTokens: 9}).URL + chatPath
	texts := ask(t, url, fields{"messages": turns("why"), "n": 3, "seed": 5}).Get("choices.#.message.content").Array()
	for i, text := range texts {
		begun := text.Str[:strings.LastIndex(text.Str, " ")]
		if alone := textOf(ask(t, url, fields{"messages": turns("why"), "seed": 5 + i})); alone != text.Str || alone == texts[(i+1)%3].Str {
			t.Errorf("choice %d of %v is %q by its seed", i, texts, alone)
		}
		if got := begun + textOf(ask(t, url, fields{"messages": turns("why", begun), "seed": 5})); got != text.Str {
			t.Errorf("choice %d went on as %q, not %q", i, got, text.Str)
		}
	}
}
