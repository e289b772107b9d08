package load

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"

	"github.com/tidwall/gjson"

	"muster/internal/traffic/wire"
	"muster/internal/traffic/workload"
)

// asChat gives each event of a response as the chat chunk that says the same of
// output, usage and the end, so that one judge serves every route. Text is not kept.
func asChat(response *http.Response) func(wire.Event) wire.Event {
	if path := response.Request.URL.Path; !strings.HasSuffix(path, workload.ResponsesPath) && !strings.HasSuffix(path, workload.MessagesPath) {
		return func(event wire.Event) wire.Event { return event }
	}
	var prompt, cached int64
	return func(event wire.Event) wire.Event {
		e := gjson.ParseBytes(event.Data)
		usage, finish := e.Get("usage"), "null"
		switch kind := e.Get("type").Str; {
		case kind == "content_block_delta" && e.Get("delta.type").Str != "signature_delta", strings.HasSuffix(kind, ".delta"):
			delta := e.Get("delta")
			if cmp.Or(delta.Str, delta.Get("text").Str, delta.Get("thinking").Str, delta.Get("partial_json").Str) == "" {
				return wire.Event{}
			}
			if delta.Get("thinking").Exists() || strings.HasPrefix(kind, "response.reasoning") {
				return wire.Event{Data: []byte(`{"choices":[{"delta":{"reasoning":" "}}]}`)}
			}
			return wire.Event{Data: []byte(`{"choices":[{"delta":{"content":" "}}]}`)}
		case kind == "message_start":
			usage = e.Get("message.usage")
		case kind == "message_delta":
			finish = cmp.Or(e.Get("delta.stop_reason").Raw, finish)
		case kind == "response.completed", kind == "response.incomplete":
			usage, finish = e.Get("response.usage"), `"stop"`
		case kind == "response.failed":
			return wire.Event{Name: []byte("error"), Data: []byte(e.Get("response").Raw)}
		case kind == "error":
			return wire.Event{Name: []byte("error"), Data: event.Data}
		case kind != "":
			return wire.Event{}
		default:
			return event // an error in the engine's own form, or [DONE]
		}
		// Messages counts cached tokens beside the input, and need not repeat either at the end.
		read := usage.Get("cache_read_input_tokens").Int()
		prompt = max(prompt, usage.Get("input_tokens").Int()+usage.Get("cache_creation_input_tokens").Int()+read)
		cached = max(cached, read, usage.Get("input_tokens_details.cached_tokens").Int())
		return wire.Event{Data: fmt.Appendf(nil, `{"choices":[{"finish_reason":%s}],"usage":{"prompt_tokens":%d,"cached_tokens":%d,"completion_tokens":%d}}`,
			finish, prompt, cached, usage.Get("output_tokens").Int())}
	}
}
