package route

import (
	"net/http"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/tidwall/gjson"

	"muster/internal/replica/engine"
	"muster/internal/replica/pool"
	"muster/internal/testkit"
)

// leaves lists a JSON value's scalars and empty lists by path.
func leaves(into map[string]string, path string, value gjson.Result) map[string]string {
	if value.Type != gjson.JSON || len(value.Raw) == 2 {
		into[path] = value.Raw
		return into
	}
	for key, member := range value.ForEach {
		leaves(into, path+"."+key.String(), member)
	}
	return into
}

// wantEditedOnly checks a reply or an event against the edits in docs/reference/responses.md.
func wantEditedOnly(t *testing.T, got, own gjson.Result) {
	t.Helper()
	const changed = " id item_id store previous_response_id created_at completed_at cached_tokens "
	const added = " model output error incomplete_details instructions max_output_tokens temperature top_p tools tool_choice" +
		" parallel_tool_calls metadata sequence_number output_index content_index "
	have, want := leaves(map[string]string{}, "", got), leaves(map[string]string{}, "", own)
	for path := range have {
		name := " " + path[strings.LastIndex(path, ".")+1:] + " "
		if _, engines := want[path]; strings.Contains(changed, name) || !engines && strings.Contains(added, name) {
			delete(have, path)
			delete(want, path)
		}
	}
	if diff := cmp.Diff(want, have); diff != "" {
		t.Errorf("muster changed (-engine +muster):\n%s", diff)
	}
}

// wantEnginesOwnResponses compares each turn by previous_response_id with the
// engine's answer to the whole conversation.
func wantEnginesOwnResponses(t *testing.T, g *rig, engineURL, model string) {
	first := g.post(responsesPath, turnBody(model, `"instructions":"be brief","input":"the river"`)).response(t)
	wantEditedOnly(t, first, g.post(engineURL+responsesPath, turnBody(model, `"instructions":"be brief","input":"the river"`)).response(t))

	got := g.post(responsesPath, turnBody(model, `"stream":true,"input":"the sea",`+after(first)))
	got.response(t)
	own := g.post(engineURL+responsesPath, turnBody(model, `"stream":true,"input":[{"role":"user","content":"the river"},`+
		first.Get("output.0").Raw+`,{"role":"user","content":"the sea"}]`)).events()
	if len(got.events()) != len(own) {
		t.Fatalf("got %d events, and the engine sent %d:\n%s", len(got.events()), len(own), got.body)
	}
	for i, event := range got.events() {
		wantEditedOnly(t, event, own[i])
	}
}

// thoughtAndCall is a stream in llama.cpp's shape, which the tiny model cannot be made to write.
const thoughtAndCall = `data: {"type":"response.created","response":{"id":"r","object":"response","status":"in_progress"}}

data: {"type":"response.output_item.added","item":{"id":"rs_1","type":"reasoning","summary":[],"content":[]}}

data: {"type":"response.reasoning_text.delta","item_id":"rs_1","delta":"hm"}

data: {"type":"response.output_item.added","item":{"type":"function_call","call_id":"fc_1","name":"weather","arguments":""}}

data: {"type":"response.function_call_arguments.delta","item_id":"fc_1","delta":"{}"}

data: {"type":"response.output_item.done","item":` + thought + `}

data: {"type":"response.output_item.done","item":` + toolCall + `}

data: {"type":"response.completed","response":{"id":"r","status":"completed","output":[` + thought + `,` + toolCall + `],"usage":{"output_tokens":2}}}

`

const (
	thought  = `{"id":"rs_1","type":"reasoning","summary":[],"content":[{"type":"reasoning_text","text":"hm"}]}`
	toolCall = `{"type":"function_call","call_id":"fc_1","name":"weather","arguments":"{}"}`
)

func TestResponsesOnLlamaServer(t *testing.T) {
	llama := testkit.StartLlama(t)
	stage := stageOn(t, llama.URL)
	g := storingRig(t, pool.Options{}, stage.urls...)
	t.Run("replies are its own", func(t *testing.T) { wantEnginesOwnResponses(t, g, llama.URL, "tiny") })
	t.Run("text is continued", func(t *testing.T) { cutResponseEverywhere(t, stage, pool.Options{}, "tiny") })
	t.Run("it takes back reasoning, a call and its output", func(t *testing.T) {
		stage.next(answerWith(http.StatusOK, thoughtAndCall))
		first := g.post(responsesPath, turnBody("tiny", `"stream":true,"input":"rain?"`)).response(t)
		heard := stage.overhear()
		g.post(responsesPath, turnBody("tiny", `"input":[{"type":"function_call_output","call_id":"fc_1","output":"dry"}],`+after(first))).response(t)
		wantJSON(t, heard(), "[store,previous_response_id,input.#.type]", `[false,null,["reasoning","function_call","function_call_output"]]`)
	})
	t.Run("a schema is obeyed", func(t *testing.T) {
		stage.next()
		got := g.post(responsesPath, turnBody("tiny", `"input":"rain?","text":{"format":{"type":"json_schema","name":"n","schema":{"const":7}}}`))
		if text := outputText(got.response(t)); strings.TrimSpace(text) != "7" {
			t.Errorf("got %q", text)
		}
	})
	t.Run("a failed response is retried", func(t *testing.T) {
		stage.next(answerWith(http.StatusOK, thoughtAndCall[:strings.Index(thoughtAndCall, "\n\n")+2]+
			`data: {"type":"response.failed","response":{"status":"failed","error":{"message":"no memory"}}}`+"\n\n"))
		if got := g.post(responsesPath, turnBody("tiny", `"stream":true,"input":"rain?"`)).response(t); outputText(got) == "" {
			t.Error(got.Raw)
		}
	})
	t.Run("a cut call is an error", func(t *testing.T) {
		stage.next(answerWith(http.StatusOK, thoughtAndCall[:strings.Index(thoughtAndCall, `data: {"type":"response.completed`)]))
		g.post(responsesPath, turnBody("tiny", `"stream":true,"input":"rain?"`)).wantErrorEvent(t, "it holds a tool call")
		g.pool.forgive(t)
	})
	t.Run("a build without the route is asked over chat", func(t *testing.T) {
		want := g.post(responsesPath, turnBody("tiny", `"input":"rain?"`)).response(t)
		stage.next(answerWith(http.StatusNotFound, `{"error":{"message":"File Not Found"}}`))
		got := g.post(responsesPath, turnBody("tiny", `"input":"rain?"`)).response(t)
		wantJSON(t, got, "[status,output.0.content.0.text]", `["incomplete",`+want.Get("output.0.content.0.text").Raw+`]`)
	})
}

func TestResponsesOnOllama(t *testing.T) {
	ollama := testkit.StartOllama(t)
	stage := stageOn(t, ollama.URL)
	options := pool.Options{Connect: connectWith(engine.Options{Model: "open"})}
	t.Run("replies are its own", func(t *testing.T) {
		wantEnginesOwnResponses(t, storingRig(t, options, ollama.URL), ollama.URL, "open")
	})
	t.Run("text is continued", func(t *testing.T) { cutResponseEverywhere(t, stage, options, "open") })
}
