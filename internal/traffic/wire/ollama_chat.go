package wire

import (
	"bytes"
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

// OverOpenAI returns a call to /api/chat or /api/generate as one that SGLang is
// asked on chat or completions, and that route's path. SGLang's own Ollama routes
// end an aborted answer as if it were whole. It reads the same fields that they do.
// Any other call gives nil.
func OverOpenAI(call Call) (over Translatable, path string) {
	c, ok := call.(*ollamaCall)
	if !ok || len(c.request.Prompt) == 0 {
		return nil, ""
	}
	o, options := &ollamaOver{client: c, route: chat}, c.get("options")
	path, body := ChatPath, fmt.Sprintf(`{"model":%s,"stream":%t`, quote(c.request.Model), c.request.Stream)
	if c.route == ollamaGenerate {
		prompt := c.get("prompt").Str
		if system := c.get("system").Str; system != "" {
			prompt = system + "\n\n" + prompt
		}
		o.route, path, body = completions, "/v1/completions", body+`,"prompt":`+quoted(prompt)
	} else {
		var messages []string
		for _, m := range c.get("messages").Array() {
			messages = append(messages, `{"role":`+quoted(m.Get("role").Str)+`,"content":`+quoted(m.Get("content").Str)+`}`)
		}
		body += `,"separate_reasoning":false,"messages":` + jsonList(messages)
	}
	for _, name := range [...]string{"temperature", "top_p", "top_k", "stop", "presence_penalty", "frequency_penalty", "seed"} {
		if value := options.Get(name); value.Type != gjson.Null {
			body += `,"` + name + `":` + value.Raw
		}
	}
	if c.request.Stream {
		body += `,"stream_options":{"include_usage":true}`
	}
	const sglangsLimit = 2048
	o.body = fmt.Appendf([]byte(body), `,"max_tokens":%d}`, cmp.Or(c.asked.limit, sglangsLimit))
	return o, path
}

// An ollamaOver is such a call, and its stream.
type ollamaOver struct {
	*openAIStream
	client  *ollamaCall
	route   openAI
	body    []byte
	model   string
	relayed []byte
}

func (o *ollamaOver) Request() *Request                  { return o.client.Request() }
func (o *ollamaOver) Stream() Stream                     { return o }
func (o *ollamaOver) Choose(Routes, Continuation) *Error { return nil }
func (o *ollamaOver) OverChat() bool                     { return true }

func (o *ollamaOver) Body(engine Engine) Body {
	call, _ := o.route.Read("", o.body) // muster wrote it
	o.openAIStream, o.model = call.(*openAICall).follower(), cmp.Or(engine.Model, o.client.request.Model)
	return call.Body(engine)
}

func (o *ollamaOver) ReadReply(body []byte) (Usage, error) { return o.call.ReadReply(body) }

func (o *ollamaOver) Reply(engines []byte) []byte {
	o.answer.ReadBody(engines)
	return bytes.TrimSpace(o.appendLine(nil, choiceText(engines), true))
}

func choiceText(data []byte) string {
	choice := gjson.GetBytes(data, "choices.0")
	return cmp.Or(inside(choice.Get("delta.content")), inside(choice.Get("message.content")), inside(choice.Get("text")))
}

func (o *ollamaOver) Relay(dst []byte, event Event) ([]byte, Step) {
	var step Step
	if o.relayed, step = o.openAIStream.Relay(o.relayed[:0], event); len(o.relayed) > 0 {
		if text := choiceText(parseSSE(o.relayed).Data); text != "" {
			dst = o.appendLine(dst, text, false)
		}
	}
	return dst, step
}

func (o *ollamaOver) appendLine(dst []byte, escaped string, done bool) []byte {
	said := `"message":{"role":"assistant","content":"%s"}`
	if o.route == completions {
		said = `"response":"%s"`
	}
	dst = fmt.Appendf(dst, `{"model":%s,"created_at":%q,`+said+`,"done":%t`, quote(o.model), time.Now().UTC().Format(time.RFC3339Nano), strings.ToValidUTF8(escaped, "\ufffd"), done)
	if u := o.Usage(); done {
		dst = fmt.Appendf(dst, `,"done_reason":%s,"prompt_eval_count":%d,"eval_count":%d`, quote(o.answer.FinishReason), u.InputTokens, u.OutputTokens)
	}
	return append(dst, "}\n"...)
}

func (o *ollamaOver) AppendMoved(dst []byte, _ string) []byte { return dst }
func (o *ollamaOver) AppendEnd(dst []byte, _ bool) []byte     { return o.appendLine(dst, "", true) }

func (o *ollamaOver) AppendError(dst []byte, e *Error) []byte {
	return o.client.follower.AppendError(dst, e)
}
