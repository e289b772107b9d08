package route

import (
	"database/sql"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/responses"
	"github.com/tidwall/gjson"

	"muster/internal/replica/pool"
	"muster/internal/replica/sim"
	"muster/internal/testkit"
)

const weatherTool = `"tools":[{"type":"function","name":"weather","parameters":{"type":"object"}}]`

func TestAConversationOverChat(t *testing.T) {
	stage := newStage(t, 2, fast)
	g := storingRig(t, pool.Options{}, stage.urls...)
	first := g.post(responsesPath, turnBody("sim", `"instructions":"be brief","input":"one","metadata":{"a":"b"}`)).response(t)
	wantJSON(t, first, "[status,incomplete_details.reason,store,metadata,usage.output_tokens]", `["incomplete","max_output_tokens",true,{"a":"b"},12]`)
	wantJSON(t, g.do(http.MethodGet, pathOf(first), "").response(t), "@this", first.Raw)

	heard := stage.overhear()
	second := g.post(responsesPath, turnBody("sim", `"stream":true,"top_k":3,"input":[{"role":"developer","content":"two"}],`+after(first))).response(t)
	said := first.Get("output.0.content.0.text").Raw
	wantJSON(t, heard(), "[messages.#.role,messages.#.content,max_tokens,top_k]", `[["user","assistant","user"],["one",`+said+`,"two"],12,3]`)

	t.Run("input items page both ways", func(t *testing.T) {
		page := g.do(http.MethodGet, pathOf(second)+"/input_items?limit=2", "").response(t)
		wantJSON(t, page, "[data.#.content.0.text,has_more,last_id]", `[["two",`+said+`],true,`+first.Get("output.0.id").Raw+`]`)
		page = g.do(http.MethodGet, pathOf(second)+"/input_items?after="+page.Get("last_id").Str, "").response(t)
		wantJSON(t, page, "[data.#.content.0.text,data.0.type,has_more]", `[["one"],"message",false]`)
		wantJSON(t, g.do(http.MethodGet, pathOf(second)+"/input_items?order=asc", "").response(t), "first_id", page.Get("first_id").Raw)
		g.do(http.MethodGet, pathOf(second)+"/input_items?limit=0", "").wantError(t, 400, "invalid_value", "1 to 100")
	})
	t.Run("an item can be referred to", func(t *testing.T) {
		heard := stage.overhear()
		g.post(responsesPath, turnBody("sim", `"input":[{"type":"item_reference","id":`+first.Get("output.0.id").Raw+`},{"role":"user","content":"so"}]`)).response(t)
		wantJSON(t, heard(), "messages.#.content", `[`+said+`,"so"]`)
	})
	t.Run("store false leaves nothing", func(t *testing.T) {
		unkept := g.post(responsesPath, turnBody("sim", `"store":false,"input":"three",`+after(second))).response(t)
		wantJSON(t, unkept, "store", "false")
		g.do(http.MethodGet, pathOf(unkept), "").wantError(t, 404, "response_not_found", "not stored")
	})
	t.Run("a deleted turn still carries the later ones", func(t *testing.T) {
		wantJSON(t, g.do(http.MethodDelete, pathOf(first), "").response(t), "deleted", "true")
		g.do(http.MethodDelete, pathOf(first), "").wantError(t, 404, "response_not_found", "deleted")
		g.post(responsesPath, turnBody("sim", `"input":"x",`+after(first))).wantError(t, 400, "previous_response_not_found", "whole conversation")
		heard := stage.overhear()
		g.post(responsesPath, turnBody("sim", `"input":"three",`+after(second))).response(t)
		wantJSON(t, heard(), "[messages.#,messages.0.content]", `[5,"one"]`)
	})
	t.Run("a turn keeps the context that was deleted under it", func(t *testing.T) {
		root := g.post(responsesPath, turnBody("sim", `"input":"one"`)).response(t)
		stage.next(func(w http.ResponseWriter, r *http.Request, engine http.Handler) {
			g.do(http.MethodDelete, pathOf(root), "")
			engine.ServeHTTP(w, r)
		})
		next := g.post(responsesPath, turnBody("sim", `"input":"two",`+after(root))).response(t)
		wantJSON(t, g.do(http.MethodGet, pathOf(next)+"/input_items", "").response(t), "data.#.role", `["user","assistant","user"]`)
	})
}

func TestToolCallsAndReasoningOverChat(t *testing.T) {
	stage := newStage(t, 2, sim.Options{Speed: 1000, ToolCalls: true, ReasoningTokens: 3})
	g := storingRig(t, pool.Options{}, stage.urls...)
	for _, stream := range []string{"false", "true"} {
		first := g.post(responsesPath, turnBody("sim", `"input":"rain?","stream":`+stream+`,`+weatherTool)).response(t)
		wantJSON(t, first, "[output.#.type,output.1.name]", `[["reasoning","function_call"],"weather"]`)
		call, heard := first.Get("output.1"), stage.overhear()
		g.post(responsesPath, turnBody("sim", `"input":[{"type":"function_call_output","call_id":`+call.Get("call_id").Raw+`,"output":"dry"}],`+weatherTool+`,`+
			`"tool_choice":{"type":"function","name":"weather"},`+after(first))).response(t)
		sent := heard()
		wantJSON(t, sent, "messages.1.[reasoning_content,tool_calls.0.id,tool_calls.0.function.arguments]", first.Get("output.[0.content.0.text,1.call_id,1.arguments]").Raw)
		wantJSON(t, sent, "[messages.2.role,messages.2.tool_call_id,messages.2.content]", `["tool",`+call.Get("call_id").Raw+`,"dry"]`)
		wantJSON(t, sent, "[tools.0.function.name,tool_choice.function.name]", `["weather","weather"]`)
	}
	heard := stage.overhear()
	g.post(responsesPath, turnBody("sim", `"input":"x","text":{"format":{"type":"json_schema","name":"n","schema":{}}}`))
	wantJSON(t, heard(), "response_format", `{"type":"json_schema","json_schema":{"name":"n","schema":{}}}`)

	t.Run("a cut that is not continued makes the SDK raise", func(t *testing.T) {
		g := storingRig(t, pool.Options{Settings: pool.Settings{NoContinuation: true}}, stage.urls...)
		stage.next(cutAfter(3, 0))
		client := openai.NewClient(option.WithBaseURL(g.url+"/v1"), option.WithAPIKey("none"), option.WithHTTPClient(g.client))
		stream := client.Responses.NewStreaming(t.Context(), responses.ResponseNewParams{
			Model: "sim", Input: responses.ResponseNewParamsInputUnion{OfString: openai.String("rain?")},
		})
		defer stream.Close()
		var seen []responses.ResponseStreamEventUnion
		for stream.Next() {
			seen = append(seen, stream.Current())
		}
		if err := stream.Err(); err == nil || !strings.Contains(err.Error(), "it holds reasoning") || len(seen) == 0 {
			t.Fatalf("after %d events: %v", len(seen), err)
		}
		g.do(http.MethodGet, responsesPath+"/"+seen[0].Response.ID, "").wantError(t, 404, "response_not_found", "")
	})
}

func TestAResponseOverChatIsContinued(t *testing.T) {
	cutResponseEverywhere(t, newStage(t, 2, fast), pool.Options{}, "sim")
}

func TestResponsesRefusals(t *testing.T) {
	stage := newStage(t, 1, fast)
	g := storingRig(t, pool.Options{}, stage.urls...)
	for _, c := range []struct{ fields, code, saying string }{
		{`"input":"x","background":true`, "pins_replica", "keep the connection open"},
		{`"input":"x","conversation":"conv_1"`, "pins_replica", "previous_response_id"},
		{`"input":"x","chat_template":"y"`, "privileged_field", "--allow-field"},
		{`"input":"x","previous_response_id":"resp_\u0000"`, "previous_response_not_found", "no response"},
		{`"input":"x","n":2`, "invalid_value", "one answer"},
		{`"input":"x","max_tool_calls":-1`, "invalid_type", "not negative"},
		{`"input":"x","include":["message.output_text.logprobs"]`, "unsupported_by_engine", "log probabilities"},
		{`"input":"x","context_management":[{"type":"compaction"}]`, "unsupported_by_engine", "context_management"},
		{`"input":"x","tools":[{"type":"function","name":"f"},{"type":"file_search"}]`, "unsupported_by_engine", "file_search"},
		{`"input":"x","store":"no"`, "invalid_type", "true or false"},
		{`"input":"x","Input":"y"`, "duplicate_field", "twice"},
		{`"input":"\q"`, "invalid_json", "backslashes"},
		{`"input":[]`, "missing_input", "no input"},
		{`"input":["x"]`, "invalid_type", "input[0]"},
		{`"input":[{"id":"msg_1"}]`, "item_not_found", "msg_1"},
		{`"input":"x","tools":[{"type":"web_search"}]`, "unsupported_by_engine", "web_search"},
		{`"input":[{"role":"user","content":[{"type":"input_file"}]}]`, "unsupported_by_engine", "input_file"},
	} {
		g.post(responsesPath, turnBody("sim", c.fields)).wantError(t, 400, c.code, c.saying)
	}
	g.post(responsesPath, turnBody("sim", `"store":true,"input":"`+strings.Repeat("x", 200_001)+`"`)).wantError(t, 413, "conversation_too_large", "--responses-bytes")
	g.post(responsesPath+"/resp_1/cancel", "").wantError(t, 404, "unknown_route", "DELETE /v1/responses/{id}")
	g.do(http.MethodDelete, responsesPath+"/resp_1/input_items", "").wantError(t, 405, "wrong_method", "GET")
	if calls := stage.calls.Load(); calls != 0 {
		t.Errorf("%d of them reached the engine", calls)
	}
}

func TestAConversationTooLargeToStoreIsStillAnswered(t *testing.T) {
	stage := newStage(t, 1, fast)
	g := storingRig(t, pool.Options{}, stage.urls...)
	stage.next(answerWith(http.StatusOK, `{"choices":[{"finish_reason":"stop","message":{"content":"so"}}]}`))
	got := g.post(responsesPath, turnBody("sim", `"input":"`+strings.Repeat("x", 200_001)+`"`)).response(t)
	wantJSON(t, got, "[store,output.0.content.0.text]", `[false,"so"]`)
	g.do(http.MethodGet, pathOf(got), "").wantError(t, 404, "response_not_found", "not stored")
}

func TestTruncationForgetsTheOldestTurns(t *testing.T) {
	llama := testkit.StartLlama(t)
	stage := stageOn(t, llama.URL)
	g := storingRig(t, pool.Options{}, stage.urls...)
	input := `"input":[{"role":"system","content":"rules"},{"role":"user","content":"` + strings.Repeat("x", 9000) + `"},{"type":"message","role":"assistant","content":"so"},
		{"role":"user","content":"one"},{"type":"message","role":"assistant","content":"so"},{"role":"user","content":"two"}]`
	want := g.post(responsesPath, turnBody("tiny", `"input":[{"role":"system","content":"rules"},
		{"role":"user","content":"one"},{"type":"message","role":"assistant","content":"so"},{"role":"user","content":"two"}]`)).response(t)
	for _, way := range []string{``, `,"max_tool_calls":1`} { // the engine's own route, and chat
		g.post(responsesPath, turnBody("tiny", input+way)).wantSaying(t, 400, "error.message", "context size")
		got := g.post(responsesPath, turnBody("tiny", input+way+`,"truncation":"auto","stream":true`)).response(t)
		wantJSON(t, got, "usage.input_tokens", want.Get("usage.input_tokens").Raw)
		wantJSON(t, g.do(http.MethodGet, pathOf(got)+"/input_items", "").response(t), "data.#", "6")
	}
	g.post(responsesPath, turnBody("tiny", `"truncation":"auto","input":"`+strings.Repeat("x", 9000)+`"`)).wantSaying(t, 400, "error.message", "context size")
}

func TestAFailedStoreFailsOnlyWhatNeedsIt(t *testing.T) {
	g := storingRig(t, pool.Options{}, newStage(t, 1, fast).urls...)
	first := g.post(responsesPath, turnBody("sim", `"input":"x"`)).response(t)
	g.options.Store.Close()

	for _, stream := range []string{"false", "true"} {
		got := g.post(responsesPath, turnBody("sim", `"input":"x","stream":`+stream))
		if strings.Contains(got.body, `"store":true`) {
			t.Errorf("it claims to be stored:\n%s", got.body)
		}
		unkept := got.response(t)
		wantJSON(t, unkept, "[store,output]", `[false,`+strings.ReplaceAll(first.Get("output").Raw, first.Get("id").Str[5:], unkept.Get("id").Str[5:])+`]`)
	}
	g.post(responsesPath, turnBody("sim", `"input":"x","store":true`)).wantError(t, 503, "store_failed", "could not be stored")
	g.post(responsesPath, turnBody("sim", `"input":"x",`+after(first))).wantError(t, 503, "store_failed", "could not be read")
	g.do(http.MethodGet, pathOf(first), "").wantError(t, 503, "store_failed", "")
	streamed := g.post(responsesPath, turnBody("sim", `"input":"x","store":true,"stream":true`))
	streamed.wantErrorEvent(t, "could not be stored")
	if slices.ContainsFunc(streamed.events(), func(e gjson.Result) bool { return e.Get("response.usage").IsObject() }) {
		t.Errorf("it was completed all the same:\n%s", streamed.body)
	}
	g.post(responsesPath, turnBody("sim", `"input":"x","store":false`)).response(t)
	if !g.post(chatPath, chatBody(`"max_tokens":3`)).Whole() {
		t.Error("chat failed too")
	}
	g.wantEndings(pool.Whole, pool.Whole, pool.Whole, pool.Whole, pool.Whole, pool.Whole, pool.Whole)
}

func TestOnlyTheCompletionWaitsForTheStore(t *testing.T) {
	g := storingRig(t, pool.Options{}, newStage(t, 1, fast).urls...)
	db, err := sql.Open("sqlite", "file:"+g.options.Store.Location()+"?_txlock=immediate")
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	lock, err := db.BeginTx(t.Context(), nil)
	if err != nil {
		t.Fatal(err)
	}
	waiting := g.open(http.MethodPost, responsesPath, turnBody("sim", `"input":"x","stream":true`))
	defer waiting.Body.Close()
	begun := readUntil(t, waiting, "response.output_text.delta")
	g.post(responsesPath, turnBody("sim", `"input":"x","store":false`)).response(t)
	if !g.post(chatPath, chatBody(`"max_tokens":3`)).Whole() {
		t.Error("chat failed")
	}
	testkit.Eventually(t, "the waiting response to let its replica go", func() bool { return g.pool.Status().InFlight == 0 })
	if err := lock.Rollback(); err != nil {
		t.Fatal(err)
	}
	made := readReply(waiting, begun).response(t)
	wantJSON(t, g.do(http.MethodGet, pathOf(made), "").response(t), "@this", made.Raw)
}
