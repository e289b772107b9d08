package wire

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

// notForMessagesChat lists the fields that are translated, or that ask for nothing
// but a shorter bill. Every other passes, as the engines' own sampling fields must.
var notForMessagesChat = []string{
	"system", "messages", "tools", "tool_choice", "stop_sequences", "thinking", "output_config", "output_format", "stream_options", "n",
	"metadata", "service_tier", "speed", "inference_geo", "cache_control", "context_management", "betas", "anthropic_version", "anthropic_beta",
}

// messagesFromAgent reports whether the request has what the engines' own routes,
// or their chat templates, drop or refuse.
func messagesFromAgent(c *jsonCall) bool {
	return gjson.GetBytes(c.value(fieldMessages), `#(role=="system").role`).Exists() || gjson.GetBytes(c.value(fieldTools), "#(defer_loading==true)").Exists()
}

// writeMessagesChat writes the chat request that asks the same as a Messages request.
func writeMessagesChat(c *jsonCall, r *chatRequest) *Error {
	body := c.editor.src
	if err := checkStrings(body); err != nil {
		return err
	}
	if _, err := readObject(body, func(name string, at span) *Error {
		if (name == "mcp_servers" || name == "container") && isSet(at.of(body)) {
			return untranslatable(name, "%s", name)
		} else if !slices.Contains(notForMessagesChat, name) {
			r.set(name, string(at.of(body)))
		}
		return nil
	}); err != nil {
		return err
	}
	if c.request.Stream {
		r.set("stream_options", `{"include_usage":true}`)
	}
	if isSet(c.raw("stop_sequences")) {
		r.set("stop", c.get("stop_sequences").Raw)
	}
	if schema := cmp.Or(c.get("output_config").Get("format.schema").Raw, c.get("output_format").Get("schema").Raw); schema != "" {
		r.set("response_format", `{"type":"json_schema","json_schema":{"name":"output","schema":`+schema+`}}`)
	}
	writeThinking(c, r)
	w := messagesWriter{chatRequest: r, definitions: c.get("tools").Array(), loaded: map[string]bool{}}
	w.system(c.get("system"))
	for _, message := range c.get("messages").Array() {
		w.message(message.Get("role").Str, message.Get("content"))
	}
	if n := len(r.messages); r.prefillFlags && n > 0 && r.messages[n-1].role == "assistant" && len(r.messages[n-1].calls) == 0 {
		r.set("continue_final_message", "true")
		r.set("add_generation_prompt", "false")
	}
	w.offerTools(c.get("tool_choice"))
	return w.err
}

func writeThinking(c *jsonCall, r *chatRequest) {
	switch thinking := c.get("thinking"); {
	case thinking.Get("type").Str == "disabled" && r.routes.PlainReasoning:
		r.set("reasoning_effort", `"none"`)
	case thinking.Get("type").Str == "disabled":
		given := gjson.GetBytes(c.editor.src, "chat_template_kwargs").Raw
		r.set("chat_template_kwargs", withDefaults(cmp.Or(given, "{}"), "enable_thinking", "false"))
	default:
		if r.routes.BudgetField != "" {
			r.set(r.routes.BudgetField, thinking.Get("budget_tokens").Raw)
		}
		if r.routes.AnyEffort {
			r.set("reasoning_effort", c.get("output_config").Get("effort").Raw)
		}
	}
}

// A messagesWriter turns content blocks into chat messages, and keeps the first refusal.
type messagesWriter struct {
	*chatRequest
	definitions []gjson.Result
	// loaded holds the tools that the conversation has added, or removed.
	loaded map[string]bool
	err    *Error
}

func (w *messagesWriter) refuse(param, format string, a ...any) {
	w.err = cmp.Or(w.err, untranslatable(param, format, a...))
}

func blocksOf(content gjson.Result) []gjson.Result {
	if content.Type == gjson.String {
		return []gjson.Result{gjson.Parse(`{"type":"text","text":` + content.Raw + `}`)}
	}
	return content.Array()
}

// system joins the blocks with nothing between, as the engines' own routes do.
func (w *messagesWriter) system(content gjson.Result) {
	var all strings.Builder
	for _, block := range blocksOf(content) {
		text := inside(block.Get("text"))
		all.WriteString(unescape([]byte(text[len(stamp.FindString(text)):])))
		w.changeTools(block)
	}
	if all.Len() > 0 {
		w.say("system", chatText(all.String()))
	}
}

func (w *messagesWriter) changeTools(block gjson.Result) (changed bool) {
	kind, tool := block.Get("type").Str, block.Get("tool")
	if kind != "tool_addition" && kind != "tool_removal" {
		return false
	}
	if definition := tool.Get("definition"); definition.IsObject() {
		tool = definition
		w.definitions = append(slices.DeleteFunc(w.definitions, func(d gjson.Result) bool { return d.Get("name").Str == tool.Get("name").Str }), tool)
	}
	w.loaded[tool.Get("name").Str] = kind == "tool_addition"
	return true
}

func (w *messagesWriter) message(role string, content gjson.Result) {
	if role == "system" {
		w.system(content)
		return
	} else if role != "user" && role != "assistant" {
		w.refuse("messages", "a message with the role %.40q", role)
	}
	var parts []string // which follow the results, since those must come right after their calls
	for _, block := range blocksOf(content) {
		switch block.Get("type").Str {
		case "thinking":
			w.reason(block.Get("thinking").Str)
		case "redacted_thinking":
		case "tool_use":
			w.call(block.Get("id").Str, block.Get("name").Str, cmp.Or(block.Get("input").Raw, "{}"))
		case "tool_result":
			w.result(block.Get("tool_use_id").Str, w.parts(blocksOf(block.Get("content"))...)...)
		default:
			parts = append(parts, w.parts(block)...)
		}
	}
	if len(parts) > 0 {
		w.say(role, parts...)
	}
}

func (w *messagesWriter) parts(blocks ...gjson.Result) (parts []string) {
	for _, block := range blocks {
		kind, source := block.Get("type").Str, block.Get("source")
		switch from := source.Get("type").Str; {
		case kind == "text":
			parts = append(parts, chatText(block.Get("text").Str))
		case kind == "image" && from == "base64":
			parts = append(parts, chatImage("data:"+source.Get("media_type").Str+";base64,"+source.Get("data").Str, ""))
		case kind == "image" && from == "url":
			parts = append(parts, chatImage(source.Get("url").Str, ""))
		case kind == "document" && from == "text":
			parts = append(parts, chatText(source.Get("data").Str))
		case kind == "tool_reference":
			name := block.Get("tool_name").Str
			w.loaded[name], parts = true, append(parts, chatText("The tool "+name+" can now be called."))
		case !w.changeTools(block):
			w.refuse("messages", "a content block of type %.40q", strings.TrimSpace(kind+" "+from))
		}
	}
	return parts
}

// offerTools offers the tools that are in effect at the end of the conversation.
func (w *messagesWriter) offerTools(choice gjson.Result) {
	hasType := func(prefix string) func(gjson.Result) bool {
		return func(tool gjson.Result) bool { return strings.HasPrefix(tool.Get("type").Str, prefix) }
	}
	// Anthropic's own search for a deferred tool is not there, so all are offered.
	serverSearches := slices.ContainsFunc(w.definitions, hasType("tool_search_tool"))
	offered := map[string]bool{}
	for _, tool := range w.definitions {
		name := tool.Get("name").Str
		switch loaded, changed := w.loaded[name]; {
		case changed && !loaded, !changed && tool.Get("defer_loading").Bool() && !serverSearches:
		case hasType("tool_search_tool")(tool), hasType("web_search")(tool):
		case !tool.Get("input_schema").IsObject():
			w.refuse("tools", "the tool %.40q, which has no input_schema,", name)
		default:
			offered[name] = true
			w.offer(name, tool.Get("description").Str, tool.Get("input_schema").Raw, tool.Get("strict").Raw)
		}
	}
	if len(w.tools) == 0 && slices.ContainsFunc(w.definitions, hasType("web_search")) {
		w.refuse("tools", "a web_search tool with no other beside it")
	}
	switch kind := choice.Get("type").Str; {
	case kind == "auto", kind == "none":
		w.set("tool_choice", strconv.Quote(kind))
	case kind == "any":
		w.set("tool_choice", `"required"`)
	case kind == "tool" && offered[choice.Get("name").Str]:
		w.force(choice.Get("name").Str)
	case choice.Type != gjson.Null:
		w.refuse("tool_choice", "the tool_choice %.100s", choice.Raw)
	}
	if choice.Get("disable_parallel_tool_use").Bool() {
		w.set("parallel_tool_calls", "false")
	}
}

// A countCall is a request for a prompt's size. Over chat the engine is asked for
// one token, since only its usage counts the template and the tools.
type countCall struct {
	*jsonCall
	translation
	tokens int
}

func newCountCall(c *jsonCall) *countCall {
	return &countCall{jsonCall: c, translation: translation{write: func(r *chatRequest) *Error {
		err := writeMessagesChat(c, r)
		r.set("stream", "false")
		r.set("max_tokens", "1")
		return err
	}}}
}

func (c *countCall) Choose(routes Routes, proof Continuation) *Error {
	return c.choose(routes, proof, routes.Messages, false, 0)
}

func (c *countCall) Body(engine Engine) Body {
	if c.overChat {
		return c.chatCall.Body(engine)
	}
	return c.jsonCall.Body(engine)
}

func (c *countCall) ReadReply(body []byte) (Usage, error) {
	if !c.overChat {
		return c.jsonCall.ReadReply(body)
	}
	usage, err := c.openAICall.ReadReply(body)
	if c.tokens = usage.InputTokens; err == nil && c.tokens == 0 {
		err = errors.New("the engine's reply has no usage to count by")
	}
	return Usage{}, err
}

func (c *countCall) Reply(engines []byte) []byte {
	if c.overChat {
		return []byte(`{"input_tokens":` + strconv.Itoa(c.tokens) + `}`)
	}
	return engines
}
