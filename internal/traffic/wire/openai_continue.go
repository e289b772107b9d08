package wire

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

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

func (s *openAIStream) CanContinue(proof Continuation) error {
	c := s.call
	proved := proof.Chat
	if c.route == completions {
		proved = proof.Completions
	}
	switch {
	case !proved:
		return errors.New(cmp.Or(proof.Reason, "continuation is not proved for this engine"))
	case s.answer.Extra != "":
		return fmt.Errorf("it holds %s", s.answer.Extra)
	case s.answer.Choices > 1 || len(s.answer.states) > 1:
		return errors.New("it has several choices")
	case s.answer.finished > 0:
		return errors.New("it had already finished")
	case c.bar != "":
		return fmt.Errorf("the request sets %s", c.bar)
	case s.answer.textLost:
		return fmt.Errorf("it is longer than %d MB", MaxTextBytes>>20)
	case endsInsideCharacter(s.answer.text):
		return errors.New("it ends inside a character")
	}
	_, err := c.findEnd(proof)
	return err
}

func endsInsideCharacter(escaped []byte) bool {
	if n := len(escaped); n >= 6 && strings.EqualFold(string(escaped[n-6:n-3]), `\ud`) {
		return strings.ContainsRune("89abAB", rune(escaped[n-3])) // half a surrogate pair
	}
	return !utf8.Valid(escaped)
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
	end, _ := c.findEnd(engine.Continuation) // CanContinue has checked it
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

// spend takes tokens off each of the request's limits.
func (c *openAICall) spend(e *editor, proof Continuation, tokens int) {
	binding, limit := c.limit(proof)
	for _, f := range limitFields {
		n := count(c.value(f))
		if f == binding {
			n = limit
		}
		if n > 0 {
			c.set(e, f, strconv.Itoa(max(n-tokens, 1)))
		}
	}
	if n := count(c.value(fieldMinTokens)); n > 0 {
		c.set(e, fieldMinTokens, strconv.Itoa(max(n-tokens, 0)))
	}
}

func (c *openAICall) stops() (stops []string) {
	for _, stop := range gjson.ParseBytes(c.value(fieldStop)).Array() {
		stops = append(stops, stop.Str)
	}
	return stops
}

func (s *openAIStream) Continue(engine Engine, meter Meter) (Body, error) {
	if err := s.CanContinue(engine.Continuation); err != nil {
		return nil, err
	}
	c := s.call
	delivered := s.answer.Text()
	prompted, stops := delivered, c.stops()
	if c.route == chat && engine.Trims {
		prompted = strings.TrimRightFunc(delivered, unicode.IsSpace)
	} else if len(stops) > 0 {
		// Watching for a stop, an engine can send a word's space without the word.
		// Prompted with that space, the model would skip the word.
		prompted = strings.TrimRight(delivered, " ")
	}
	_, limit := c.limit(engine.Continuation)
	wantsUsage := c.streamOption("include_usage")
	before, err := s.countPrompted(engine, meter, prompted, prompted == delivered, limit > 0 || wantsUsage)
	if err != nil {
		return nil, fmt.Errorf("counting the tokens already sent: %w", err)
	}
	seam, spent := newSeam(delivered, prompted, stops), limit > 0 && before >= limit
	if wantsUsage && (spent || seam.tail != "") { // muster may have to write the usage itself
		if err := s.measurePrompt(engine, meter); err != nil {
			return nil, fmt.Errorf("counting the prompt's tokens: %w", err)
		}
	}
	e := c.extend(engine, prompted)
	s.beginLeg(c.askUsage(&e, engine.Usage))
	s.leg.before, s.leg.seam = before, seam
	if spent {
		s.leg.before = limit
		s.finish("length")
		return nil, nil
	}
	c.spend(&e, engine.Continuation, before)
	return e.body(), nil
}

// countPrompted counts the tokens of the delivered text that goes into the
// prompt, which is all of it if whole is set. Exact says that the client would
// notice a wrong count.
func (s *openAIStream) countPrompted(engine Engine, meter Meter, text string, whole, exact bool) (int, error) {
	// vLLM's running count includes text that it holds back for a stop string.
	ahead := !whole || (engine.Usage == RunningUsage && isSet(s.call.value(fieldStop)))
	switch {
	case text == "":
		return 0, nil
	case s.counted > 0 && (!ahead || engine.Count == ""):
		return s.counted, nil
	case !exact:
		return s.answer.Outputs, nil // only muster's own statistics will see it
	case engine.Count == ByTokenizer:
		return meter.CountTokens(text)
	case engine.Count == ByPrompt:
		if err := s.measurePrompt(engine, meter); err != nil {
			return 0, err
		}
		longer, err := s.call.promptTokens(engine, meter, text)
		if err == nil && longer <= s.promptTokens {
			err = errors.New("the engine cut the prompt to fit its context")
		}
		return longer - s.promptTokens, err
	}
	return 0, errors.New("the engine reports no count and has no tokenizer")
}

func (s *openAIStream) measurePrompt(engine Engine, meter Meter) (err error) {
	if s.promptTokens == 0 {
		s.promptTokens, err = s.call.promptTokens(engine, meter, "")
	}
	return err
}

// promptTokens asks the engine for one token, to learn the size of the prompt
// extended by text. The prefill is not wasted: the continuation finds it cached.
func (c *openAICall) promptTokens(engine Engine, meter Meter, text string) (int, error) {
	e := c.extend(engine, text)
	c.set(&e, fieldStream, "false")
	c.set(&e, fieldMaxTokens, "1")
	for f, value := range map[field]string{fieldMaxCompletionTokens: "1", fieldNPredict: "1", fieldMinTokens: "0", fieldStreamOptions: "null"} {
		if c.fields[f].present() {
			c.set(&e, f, value)
		}
	}
	reply, err := meter.Call(e.body())
	if err != nil {
		return 0, err
	}
	tokens := int(gjson.GetBytes(reply, "usage.prompt_tokens").Int())
	if tokens <= 0 {
		return 0, errors.New("the engine's reply has no usage")
	}
	return tokens, nil
}
