package wire

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"

	"github.com/tidwall/gjson"
)

const jsonSpace = " \t\r\n"

// barsContinuation reports whether a field makes an answer more than a function
// of the text before it, so that a longer prompt would not carry it on.
func barsContinuation(name string, value []byte) bool {
	if !isSet(value) {
		return false
	}
	switch name {
	case "tool_choice", "function_call":
		return string(value) != `"auto"` && string(value) != `"none"`
	case "response_format":
		return gjson.GetBytes(value, "type").Str != "text"
	case "best_of", "n_cmpl":
		return count(value) > 1
	case "grammar", "json_schema", "regex", "ebnf", "structured_outputs", "structural_tag",
		"guided_json", "guided_regex", "guided_choice", "guided_grammar", "stop_regex",
		"echo", "suffix", "use_beam_search", "truncate_prompt_tokens", "prompt_logprobs", "prompt_embeds", "input_ids",
		"return_token_ids", "return_prompt_token_ids", "return_input_ids_in_sglext", "return_output_ids_in_sglext",
		"return_hidden_states", "return_routed_experts", "return_meta_info", "return_sampling_mask",
		"include_stop_str_in_output", "no_stop_trim", "chat_template", "audio":
		return true
	}
	return false
}

func (c *openAICall) proved(proof Continuation) error {
	return proof.require(c.route == chat && proof.Chat || c.route == completions && proof.Completions)
}

func (c *openAICall) bars(proof Continuation) error {
	if c.bar != "" {
		return fmt.Errorf("the request sets %s", c.bar)
	}
	_, err := c.findEnd(proof)
	return err
}

// A promptEnd is where a request's prompt can be extended.
type promptEnd struct {
	// at is the place of the string to extend, or of the list of messages.
	at         span
	newMessage bool
}

func (c *openAICall) findEnd(proof Continuation) (promptEnd, error) {
	if c.route == completions {
		at := c.fields[fieldPrompt]
		if prompt := c.value(fieldPrompt); len(prompt) > 0 && prompt[0] == '[' {
			at = c.lastElement(at)
		}
		if !isString(at.of(c.editor.src)) {
			return promptEnd{}, errors.New("its prompt is not text")
		}
		return promptEnd{at: at}, nil
	}
	last := c.lastElement(c.fields[fieldMessages])
	if !last.present() {
		return promptEnd{}, errors.New("the request has no messages")
	}
	message := last.of(c.editor.src)
	prefilled := gjson.GetBytes(message, "role").Str == "assistant" && (!proof.Flags || isSet(c.value(fieldContinueFinal)))
	if !prefilled {
		if string(c.value(fieldAddGeneration)) == "false" {
			return promptEnd{}, errors.New("the request sets add_generation_prompt")
		}
		return promptEnd{at: c.fields[fieldMessages], newMessage: true}, nil
	}
	content := gjson.GetBytes(message, "content")
	if content.Type != gjson.String || isSet([]byte(gjson.GetBytes(message, "tool_calls").Raw)) {
		return promptEnd{}, errors.New("the request's last assistant message is not plain text")
	}
	from := last.from + content.Index
	return promptEnd{at: span{from, from + len(content.Raw)}}, nil
}

func (c *openAICall) lastElement(list span) (last span) {
	s := scanner{src: c.editor.src[:list.to], at: list.from}
	for ok := s.enter('['); ok && s.more(']'); {
		last = s.span()
	}
	return last
}

// extend starts on a body whose prompt ends with text.
func (c *openAICall) extend(engine Engine, text string) editor {
	e := c.edit(engine)
	if text == "" { // an empty assistant message would change the prompt
		return e
	}
	end, _ := c.findEnd(engine.Continuation) // bars has checked it
	switch {
	case end.newMessage:
		e.insert(end.at.to-1, []byte(`,{"role":"assistant","content":`+string(quote(text))+`}`))
	case c.route == chat && engine.Trims && strings.ContainsAny(text[:1], jsonSpace):
		// The engine never saw the space that ends the client's prefill, and wrote its own.
		prefill := strings.TrimRightFunc(unescape(escapedText(end.at.of(e.src))), unicode.IsSpace)
		e.replace(end.at, quote(prefill+text))
	default:
		e.insert(end.at.to-1, escapedText(quote(text)))
	}
	if c.route == chat && engine.Flags {
		c.set(&e, fieldContinueFinal, "true")
		c.set(&e, fieldAddGeneration, "false")
	}
	return e
}

var limitFields = [...]field{fieldNPredict, fieldMaxCompletionTokens, fieldMaxTokens}

// limit returns the field that bounds the answer on this engine and its value,
// which is zero if none does.
func (c *openAICall) limit(proof Continuation) (field, int) {
	for _, f := range limitFields {
		if f != fieldMaxTokens && proof.OnlyMaxTokens {
			continue
		}
		if n := count(c.value(f)); n > 0 {
			return f, n
		}
	}
	if c.route == completions && !isSet(c.value(fieldMaxTokens)) {
		return fieldMaxTokens, proof.CompletionsLimit
	}
	return fieldMaxTokens, 0
}

func (c *openAICall) terms(proof Continuation) terms {
	_, limit := c.limit(proof)
	usage := c.streamOption("include_usage")
	stops := textsOf(gjson.ParseBytes(c.value(fieldStop)))
	return terms{limit: limit, stops: stops, untemplated: c.route == completions, endsWithOutput: usage, endsWithInput: usage}
}

// resume takes the spent tokens off each of the request's limits.
func (c *openAICall) resume(engine Engine, text string, spent int) (Body, unasked) {
	e := c.extend(engine, text)
	unasked := c.askUsage(&e, engine.Usage)
	binding, limit := c.limit(engine.Continuation)
	for _, f := range limitFields {
		n := count(c.value(f))
		if f == binding {
			n = limit
		}
		if n > 0 {
			c.set(&e, f, strconv.Itoa(max(n-spent, 1)))
		}
	}
	if n := count(c.value(fieldMinTokens)); n > 0 {
		c.set(&e, fieldMinTokens, strconv.Itoa(max(n-spent, 0)))
	}
	return e.body(), unasked
}

func (c *openAICall) sizing(engine Engine, text string) Body {
	e := c.extend(engine, text)
	c.set(&e, fieldStream, "false")
	c.set(&e, fieldMaxTokens, "1")
	for f, value := range map[field]string{fieldMaxCompletionTokens: "1", fieldNPredict: "1", fieldMinTokens: "0", fieldStreamOptions: "null"} {
		if c.fields[f].present() {
			c.set(&e, f, value)
		}
	}
	return e.body()
}

func (*openAICall) promptSize(reply []byte) int {
	return countOf(gjson.ParseBytes(reply), "usage.prompt_tokens")
}
