package route

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"

	"muster/internal/replica/engine"
	"muster/internal/replica/pool"
	"muster/internal/testkit"
)

// These have the shapes that the two agents send by default.
const (
	codexTools = `"tools":[{"type":"function","name":"exec_command","strict":false,"parameters":{"type":"object"}},
		{"type":"namespace","name":"goals","description":"Goals.","tools":[{"type":"function","name":"get_goal","description":"Get.","parameters":{"type":"object"}}]},
		{"type":"custom","name":"apply_patch","format":{"type":"grammar","syntax":"lark","definition":"start: patch"}},
		{"type":"tool_search","execution":"client","parameters":{"type":"object"}},{"type":"web_search","external_web_access":false}],
		"tool_choice":"auto","parallel_tool_calls":true,"reasoning":{"summary":"auto"},"include":["reasoning.encrypted_content"],
		"prompt_cache_key":"k","client_metadata":{"session_id":"s"}`
	codexInput = `{"type":"message","role":"developer","content":[{"type":"input_text","text":"rules"}]},
		{"type":"message","role":"developer","content":[{"type":"input_text","text":"more"}]},
		{"type":"message","role":"user","content":[{"type":"input_text","text":"the river"}]}`

	claudeFields = `"system":[{"type":"text","text":"x-anthropic-billing-header: cc_version=2; cch=a5145;"},{"type":"text","text":"rules","cache_control":{"type":"ephemeral"}}],
		"tools":[{"name":"Bash","description":"Run.","input_schema":{"type":"object"}},{"name":"Later","input_schema":{"type":"object"},"defer_loading":true}],
		"metadata":{"user_id":"u"},"thinking":{"type":"adaptive","display":"omitted"},"output_config":{"effort":"high"},
		"context_management":{"edits":[{"type":"clear_thinking_20251015","keep":"all"}]}`
	claudeMessages = `{"role":"user","content":[{"type":"text","text":"the river"}]},{"role":"system","content":[{"type":"text","text":"note"}]}`
)

func claudeBody(model, more, fields string) string {
	return `{"model":"` + model + `","temperature":0,"max_tokens":12,"messages":[` + claudeMessages + more + `],` + claudeFields + fields + `}`
}

// chatSays answers with one chunk for each delta.
func chatSays(finish string, deltas ...string) script {
	var body strings.Builder
	for _, delta := range deltas {
		body.WriteString(`data: {"choices":[{"index":0,"delta":` + delta + "}]}\n\n")
	}
	return answerWith(http.StatusOK, body.String()+`data: {"choices":[{"index":0,"delta":{},`+finish+"}]}\n\n"+
		`data: {"choices":[],"usage":{"prompt_tokens":9,"completion_tokens":4,"prompt_tokens_details":{"cached_tokens":6}}}`+"\n\ndata: [DONE]\n\n")
}

func callDelta(index int, name, arguments string) string {
	if name == "" {
		return fmt.Sprintf(`{"tool_calls":[{"index":%d,"function":{"arguments":%q}}]}`, index, arguments)
	}
	return fmt.Sprintf(`{"tool_calls":[{"index":%d,"id":"c%[1]d","function":{"name":%q,"arguments":%q}}]}`, index, name, arguments)
}

// message puts a stream together as Anthropic's SDKs do, and checks that its blocks come one at a time.
func (r *reply) message(t *testing.T) gjson.Result {
	t.Helper()
	events := r.events()
	if r.status != http.StatusOK {
		t.Fatalf("%d %s", r.status, r.body)
	} else if len(events) == 0 {
		return gjson.Parse(r.body)
	}
	message, closed, said := events[0].Get("message").Raw, 0, ""
	set := func(path, json string) { message, _ = sjson.SetRaw(message, path, json) }
	for n, event := range events {
		kind, at := event.Get("type").Str, fmt.Sprint("content.", closed)
		if event.Get("index").Exists() && int(event.Get("index").Int()) != closed || (kind == "message_start") != (n == 0) || (kind == "message_stop") != (n == len(events)-1) {
			t.Fatalf("event %d is out of place:\n%s", n, r.body)
		}
		switch said += event.Get("delta.text").Str + event.Get("delta.thinking").Str + event.Get("delta.partial_json").Str; kind {
		case "content_block_start":
			set(at, event.Get("content_block").Raw)
		case "content_block_stop":
			if block := gjson.Get(message, at+".type").Str; block == "tool_use" {
				set(at+".input", said)
			} else {
				message, _ = sjson.Set(message, at+"."+block, said)
			}
			closed, said = closed+1, ""
		case "message_delta":
			set("stop_reason", event.Get("delta.stop_reason").Raw)
			set("stop_sequence", event.Get("delta.stop_sequence").Raw)
			set("usage", event.Get("usage").Raw)
		}
	}
	if int(gjson.Get(message, "content.#").Int()) != closed {
		t.Fatalf("a block was left open:\n%s", r.body)
	}
	return gjson.Parse(message)
}

// onlyChat is a script for an engine that has no other route.
func onlyChat(w http.ResponseWriter, r *http.Request, engine http.Handler) {
	if r.URL.Path != chatPath {
		_, _ = io.Copy(io.Discard, r.Body)
		http.NotFound(w, r)
		return
	}
	engine.ServeHTTP(w, r)
}

func TestCodexsToolsOverChat(t *testing.T) {
	stage := newStage(t, 1, fast)
	g := storingRig(t, pool.Options{}, stage.urls...)
	calls := chatSays(`"finish_reason":"tool_calls"`, callDelta(0, "goals__get_goal", "{}"), callDelta(1, "apply_patch", `{"input":"a\n`),
		callDelta(1, "", `b"}`), callDelta(2, "tool_search", `{"query":"q"}`), callDelta(3, "get_goal", "{}"))
	ask := func(fields string) gjson.Result {
		stage.next(calls)
		events := g.post(responsesPath, turnBody("sim", `"stream":true,"input":[`+codexInput+`],`+codexTools+fields)).events()
		return events[len(events)-1].Get("response")
	}
	first := ask("")
	wantJSON(t, first, "output.#.[type,namespace,name,input,execution,arguments]",
		`[["function_call","goals","get_goal","{}"],["custom_tool_call","apply_patch","a\nb"],["tool_search_call","client",{"query":"q"}],["function_call","goals","get_goal","{}"]]`)
	wantJSON(t, first, "usage.input_tokens_details", `{"cached_tokens":6,"cache_write_tokens":0}`)
	wantJSON(t, ask(`,"max_tool_calls":2`), "output.#.call_id", `["c0","c1"]`)

	heard := stage.overhear()
	g.post(responsesPath, turnBody("sim", after(first)+`,`+codexTools+`,"input":[
		{"type":"function_call_output","call_id":"c0","output":[{"type":"input_text","text":"see"},{"type":"input_image","image_url":"u"}]},
		{"type":"custom_tool_call_output","call_id":"c1","output":"done"},
		{"type":"tool_search_output","call_id":"c2","tools":[{"type":"namespace","name":"mcp__","tools":[{"type":"function","name":"f","defer_loading":true}]}]}]`))
	sent := heard()
	wantJSON(t, sent, "tools.#.function.name", `["exec_command","goals__get_goal","apply_patch","tool_search","mcp__f"]`)
	wantJSON(t, sent, "[messages.#.role,messages.0.content,messages.3.content,messages.6.content.0.image_url.url]",
		`[["system","user","assistant","tool","tool","tool","user"],"rules\nmore","see","u"]`)
	wantJSON(t, sent, "messages.2.tool_calls.#.function.name", `["goals__get_goal","apply_patch","tool_search","goals__get_goal"]`)
	wantJSON(t, sent, "[messages.2.tool_calls.1.function.arguments,include,client_metadata,parallel_tool_calls]", `["{\"input\":\"a\\nb\"}",true]`)
	if about := sent.Get("tools.2.function.parameters.properties.input.description").Str; !strings.Contains(about, "start: patch") {
		t.Errorf("the model is not told the grammar: %q", about)
	}

	heard = stage.overhear()
	g.post(responsesPath, turnBody("sim", `"input":"x","text":{"verbosity":"low"},"tools":[{"type":"function","name":"a"},{"type":"function","name":"b"}],
		"tool_choice":{"type":"allowed_tools","mode":"required","tools":[{"type":"function","name":"b"}]}`))
	wantJSON(t, heard(), "[tools.#.function.name,tool_choice,verbosity]", `[["b"],"required","low"]`)
}

func TestMessagesOverChat(t *testing.T) {
	stage := newStage(t, 1, fast)
	g := newRig(t, stage.urls...)
	t.Run("a conversation is put in chat's terms", func(t *testing.T) {
		heard := stage.overhear()
		g.post(messagesPath+"?beta=true", claudeBody("sim", `,
			{"role":"assistant","content":[{"type":"thinking","thinking":"hm","signature":"s"},{"type":"text","text":"so"},{"type":"tool_use","id":"c0","name":"Bash","input":{"a":1}}]},
			{"role":"user","content":[{"type":"text","text":"and"},{"type":"tool_result","tool_use_id":"c0","content":[
				{"type":"image","source":{"type":"base64","media_type":"image/png","data":"AA"}},{"type":"tool_reference","tool_name":"Later"}]}]}`,
			`,"stop_sequences":["END"],"top_k":3,"tool_choice":{"type":"tool","name":"Later","disable_parallel_tool_use":true}`))
		sent := heard()
		wantJSON(t, sent, "messages", `[{"role":"system","content":"rules"},{"role":"user","content":"the river\nnote"},`+
			`{"role":"assistant","content":"so","reasoning_content":"hm","tool_calls":[{"type":"function","id":"c0","function":{"name":"Bash","arguments":"{\"a\":1}"}}]},`+
			`{"role":"tool","content":"The tool Later can now be called.","tool_call_id":"c0"},`+
			`{"role":"user","content":[{"type":"image_url","image_url":{"url":"data:image/png;base64,AA"}},{"type":"text","text":"and"}]}]`)
		wantJSON(t, sent, "[tools.#.function.name,tool_choice.function.name,parallel_tool_calls,stop,top_k,max_tokens,thinking,metadata,context_management]",
			`[["Bash","Later"],"Later",false,["END"],3,12]`)
		heard = stage.overhear()
		g.post(messagesPath, claudeBody("sim", "", "")).message(t)
		wantJSON(t, heard(), "tools.#.function.name", `["Bash"]`)
	})
	t.Run("calls that come in turns go out one by one", func(t *testing.T) {
		stage.next(chatSays(`"finish_reason":"stop"`, `{"reasoning":"hm"}`, `{"content":"so"}`,
			callDelta(0, "Bash", `{"a":`), callDelta(1, "Bash", `{"b":`), callDelta(0, "", `1}`), callDelta(1, "", `2}`)))
		got := g.post(messagesPath, claudeBody("sim", "", `,"stream":true`))
		wantJSON(t, got.message(t), "[content.#.type,content.0.thinking,content.1.text,content.2.id,content.2.input,content.3.input,stop_reason]",
			`[["thinking","text","tool_use","tool_use"],"hm","so","c0",{"a":1},{"b":2},"tool_use"]`)
		wantJSON(t, got.events()[len(got.events())-2], "usage", `{"input_tokens":3,"cache_creation_input_tokens":0,"cache_read_input_tokens":6,"output_tokens":4}`)
	})
	t.Run("a stop sequence is named, and an empty answer is whole", func(t *testing.T) {
		stage.next(chatSays(`"finish_reason":"stop","stop_reason":"END"`))
		got := g.post(messagesPath, claudeBody("sim", "", `,"stream":true,"stop_sequences":["X","END"]`)).message(t)
		wantJSON(t, got, "[stop_reason,stop_sequence,content.#]", `["stop_sequence","END",0]`)
	})
	t.Run("broken arguments are not passed off as none", func(t *testing.T) {
		stage.next(answerWith(http.StatusOK, `{"choices":[{"finish_reason":"length","message":`+callDelta(0, "Bash", `{"a`)+`}]}`))
		wantJSON(t, g.post(messagesPath, claudeBody("sim", "", "")).message(t), "[stop_reason,content.0.input]", `["max_tokens",{"INVALID_JSON":"{\"a"}]`)
	})
	t.Run("errors are in Anthropic's shape", func(t *testing.T) {
		stage.next(answerWith(http.StatusBadRequest, `{"error":{"message":"no such thing"}}`))
		g.post(messagesPath, claudeBody("sim", "", "")).wantSaying(t, 400, anthropicMessage, "no such thing")
		stage.always(onlyChat)
		g.post(messagesPath, claudeBody("sim", `,{"role":"user","content":[{"type":"document","source":{"type":"base64"}}]}`, "")).wantSaying(t, 400, anthropicMessage, "document")
		g.post(messagesPath, `{"model":"sim","messages":[{"role":"user","content":"x"}],"tools":[{"type":"web_search_20250305","name":"web_search"}]}`).
			wantSaying(t, 400, anthropicMessage, "web_search")
	})
	t.Run("an engine without the routes answers as chat does", func(t *testing.T) {
		stage.always(onlyChat)
		want := gjson.Parse(g.post(chatPath, chatBody(`"max_tokens":5`)).body)
		for _, stream := range []string{"false", "true"} {
			got := g.post(messagesPath, chatBody(`"max_tokens":5,"stream":`+stream)).message(t)
			wantJSON(t, got, "[content.0.text,stop_reason,usage.output_tokens]", `[`+want.Get("choices.0.message.content").Raw+`,"max_tokens",5]`)
		}
		wantJSON(t, g.post(messagesPath+"/count_tokens", chatBody(`"tools":[]`)).message(t), "@this", `{"input_tokens":`+want.Get("usage.prompt_tokens").Raw+`}`)
	})
}

// wantAgentsContinued cuts each agent's text, and expects the answer that is not cut.
func wantAgentsContinued(t *testing.T, stage *stage, options pool.Options, model string) {
	t.Helper()
	g := storingRig(t, options, stage.urls...)
	for _, c := range []struct {
		path, body, compared string
		read                 func(*reply, *testing.T) gjson.Result
	}{
		{messagesPath, claudeBody(model, "", `,"stream":true`), "[content.#.text,stop_reason,usage.output_tokens]", (*reply).message},
		{responsesPath, turnBody(model, `"stream":true,"input":[`+codexInput+`],`+codexTools), "[output.#.content.0.text,status,usage.input_tokens,usage.output_tokens]", (*reply).response},
	} {
		stage.next()
		want := c.read(g.post(c.path, c.body), t)
		stage.next(cutAfter(4, 9))
		got := g.post(c.path, c.body)
		if wantJSON(t, c.read(got, t), c.compared, want.Get(c.compared).Raw); !strings.Contains(got.body, ": muster continued on r") {
			t.Errorf("it was not continued:\n%s", got.body)
		}
		g.pool.forgive(t)
	}
}

// toolsTemplate makes Ollama take tools, and leaves a last assistant message open.
const toolsTemplate = `{{ range .Tools }}{{ .Function.Name }} {{ end }}{{ range $i, $m := .Messages }}{{ $last := eq (len (slice $.Messages $i)) 1 }}<|im_start|>{{ .Role }}
{{ .Content }}{{ if .ToolCalls }}<tool_call>{{ range .ToolCalls }}{{ .Function }}{{ end }}{{ end }}{{ if not (and $last (eq .Role "assistant")) }}<|im_end|>
{{ if $last }}<|im_start|>assistant
{{ end }}{{ end }}{{ end }}`

func TestAgentsTextIsContinued(t *testing.T) {
	t.Run("on the simulator", func(t *testing.T) { wantAgentsContinued(t, newStage(t, 2, fast), pool.Options{}, "sim") })
	t.Run("on llama.cpp", func(t *testing.T) {
		wantAgentsContinued(t, stageOn(t, testkit.StartLlama(t).URL), pool.Options{}, "tiny")
	})
	t.Run("on Ollama", func(t *testing.T) {
		ollama := testkit.StartOllama(t)
		testkit.AddOllamaModel(t, ollama, "tooled", testkit.TinyModel(t), toolsTemplate)
		wantAgentsContinued(t, stageOn(t, ollama.URL), pool.Options{Connect: connectWith(engine.Options{Model: "tooled"})}, "tooled")
	})
}

func TestAgentsTakeAToolTurnOnLlamaServer(t *testing.T) {
	g := storingRig(t, pool.Options{}, testkit.StartLlamaThinker(t).URL)
	id, _ := g.pool.Identity()
	roomy := strings.NewReplacer(`tokens":12`, `tokens":400`, "the river", testkit.CallBash, `"input_schema":{"type":"object"}`, `"input_schema":`+oneArgument("command"))
	first := g.post(messagesPath, roomy.Replace(claudeBody(id.Model, "", `,"stream":true`))).message(t)
	call := first.Get(`content.#(type=="tool_use")`)
	wantJSON(t, first, `[content.0.type,stop_reason,content.#(type=="tool_use").input.command]`, `["thinking","tool_use","`+testkit.ThinkerShell+`"]`)
	turns := `,{"role":"assistant","content":` + first.Get("content").Raw + `},{"role":"user","content":[{"type":"tool_result","tool_use_id":` + call.Get("id").Raw + `,"content":"ran"}]}`
	wantJSON(t, g.post(messagesPath, roomy.Replace(claudeBody(id.Model, turns, ""))).message(t), "[content.#.type,stop_reason]", `[["thinking","text"],"end_turn"]`)

	roomy = strings.NewReplacer(`tokens":12`, `tokens":400`, "the river", testkit.CallExec, `"strict":false,"parameters":{"type":"object"}`, `"parameters":`+oneArgument("cmd"))
	first = g.post(responsesPath, roomy.Replace(turnBody(id.Model, `"stream":true,"input":[`+codexInput+`],`+codexTools))).response(t)
	call = first.Get(`output.#(type=="function_call")`)
	wantJSON(t, call, "[name,arguments.@fromstr.cmd]", `["exec_command","`+testkit.ThinkerShell+`"]`)
	second := g.post(responsesPath, roomy.Replace(turnBody(id.Model, after(first)+`,`+codexTools+`,"input":[{"type":"function_call_output","call_id":`+call.Get("call_id").Raw+`,"output":"ran"}]`)))
	wantJSON(t, second.response(t), "output.#.type", `["reasoning","message"]`)
}

func oneArgument(name string) string {
	return `{"type":"object","properties":{"` + name + `":{"type":"string"}},"required":["` + name + `"]}`
}

func TestAResponseTooLongToHoldIsAnError(t *testing.T) {
	stage := newStage(t, 2, fast)
	g := startRouter(t, startPool(t, pool.Options{}, stage.urls...), Options{Limits: Limits{Reply: 100}})
	g.post(responsesPath, turnBody("sim", `"input":"x"`)).wantError(t, 502, "reply_too_large", "100 bytes")
	g.wantEndings(pool.Rejected)
}
