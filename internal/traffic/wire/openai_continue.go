package wire

import (
	"bytes"
	"cmp"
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
	case "best_of", "n_cmpl":
		return count(value) > 1
	case "stop_regex",
		"echo", "suffix", "use_beam_search", "truncate_prompt_tokens", "prompt_logprobs", "prompt_embeds", "input_ids",
		"return_token_ids", "return_prompt_token_ids", "return_input_ids_in_sglext", "return_output_ids_in_sglext",
		"return_hidden_states", "return_routed_experts", "return_meta_info", "return_sampling_mask",
		"include_stop_str_in_output", "no_stop_trim", "chat_template", "audio":
		return true
	}
	return false
}

// noteTerms reads a member that bears on how the answer could be continued.
func (c *openAICall) noteTerms(name string, at span, value []byte) {
	switch {
	case !isSet(value):
	case barsContinuation(name, value):
		c.bar = cmp.Or(c.bar, strings.Clone(name))
	case name == "tool_choice" || name == "function_call":
		if string(value) != `"auto"` && string(value) != `"none"` {
			c.forced = strings.Clone(name)
		}
	default:
		c.shape.note(name, at, value)
	}
}

// askToFollow asks for what it takes to continue reasoning: its token ids, and
// the reasoning itself if the client does not want it.
func (c *openAICall) askToFollow(e *editor, proof Continuation, u *unasked) {
	if c.route != chat || !c.request.Stream || !proof.Chat || c.bar != "" || c.choices() > 1 && !proof.Choices.Proved {
		return
	}
	if proof.HidesReasoning && string(c.value(fieldIncludeReasoning)) == "false" {
		if c.shape.field != "" || c.forced != "" { // then the grammar rules from the first token, and nothing is hidden
			return
		}
		u.reasoning = true
		c.set(e, fieldIncludeReasoning, "true")
	}
	if u.ids = proof.Way == ByIDs && !isSet(c.value(fieldKVTransfer)) && !c.hasMedia(); u.ids {
		c.set(e, fieldReturnIDs, "true")
	}
}

// hasMedia reports whether a message has an image or a sound, which token ids cannot hold.
func (c *openAICall) hasMedia() bool {
	messages := c.value(fieldMessages)
	return bytes.Contains(messages, []byte(`_url":`)) || bytes.Contains(messages, []byte(`_audio":`))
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
		if !isString(at.of(c.editor.src)) || c.choices() > max(count(c.value(fieldN)), 1) {
			return promptEnd{}, errors.New("its prompt is not one text")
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

// extend starts on a body for one choice, whose prompt ends with a prefix.
func (c *openAICall) extend(engine Engine, p prefix) editor {
	e, text := c.edit(engine), p.text
	if count(c.value(fieldN)) > 1 {
		c.set(&e, fieldN, "1")
		if seed, err := strconv.ParseInt(string(c.value(fieldSeed)), 10, 64); err == nil && seed >= 0 { // as the engines seed each choice
			c.set(&e, fieldSeed, strconv.FormatInt(seed+int64(p.choice), 10))
		}
	}
	if p.ungoverned {
		e.replace(c.shape.at, []byte("null"))
	}
	if p.ids != nil {
		c.set(&e, fieldKVTransfer, `{"prompt_token_ids":[`+string(p.ids.Bytes())+`]}`)
	}
	if text == "" && p.reasoning == "" { // an empty assistant message would change the prompt
		return e
	}
	end, _ := c.findEnd(engine.Continuation) // bars has checked it
	switch {
	case p.reasoning != "":
		e.insert(end.at.to-1, []byte(`,{"role":"assistant","content":`+quoted(text)+`,"`+p.field+`":`+quoted(p.reasoning)+`}`))
	case end.newMessage:
		e.insert(end.at.to-1, []byte(`,{"role":"assistant","content":`+quoted(text)+`}`))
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
	end, _ := c.findEnd(proof)
	return terms{
		model: c.request.Model, limit: limit, stops: stops, shape: c.shape, forced: c.forced, prefilled: !end.newMessage,
		repeatable:  repeatable(gjson.ParseBytes(c.value(fieldTemperature)), gjson.ParseBytes(c.value(fieldSeed))),
		untemplated: c.route == completions, endsWithOutput: usage, endsWithInput: usage,
	}
}

func repeatable(temperature, seed gjson.Result) bool {
	return temperature.Type == gjson.Number && temperature.Num == 0 || seed.Type == gjson.Number && seed.Num >= 0
}

// resume takes the spent tokens off each of the request's limits. The engines
// count prefilled reasoning against its own budget themselves.
func (c *openAICall) resume(engine Engine, p prefix) (Body, unasked) {
	e, spent := c.extend(engine, p), p.spent
	unasked := c.ask(&e, engine.Continuation)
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

func (c *openAICall) sizing(engine Engine, p prefix) Body {
	e := c.extend(engine, p)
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

// kinds is what the request alone says that its answer holds.
func (c *openAICall) kinds() (kinds Kinds) {
	if c.shape.field != "" {
		kinds |= Structured
	}
	if c.choices() > 1 {
		kinds |= Choices
	}
	return kinds
}
