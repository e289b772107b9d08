package wire

import "bytes"

// Usage is a request's token counts, as an engine reported them. Zero means
// not reported.
type Usage struct {
	InputTokens  int
	CachedTokens int
	OutputTokens int
}

// A chunk is what matters in one chat or completions event. Its slices point
// into the event.
type chunk struct {
	choices []choice
	usage   Usage
	// usageAt and timingsAt are those members' places, for removing them.
	usageAt, timingsAt, promptIDsAt span
	promptIDs                       []byte // without their brackets
	failure                         []byte // the engine's error, as JSON
}

// A choice is what one event adds to one of the answers, in any protocol.
type choice struct {
	index int
	// text and reasoning are still escaped. Field is the member that held the reasoning.
	text, reasoning []byte
	field           string
	// calls is a list of tool calls, or of more of them, as JSON.
	calls  []byte
	finish []byte
	// unfinished is set by a finish reason of null.
	unfinished     bool
	role, logprobs bool
	// extra names output that is not followed, such as "content that is not text".
	extra string
	// ids is the tokens that it took, without their brackets, and idsAt that member's place.
	ids   []byte
	idsAt span
	// thought is the running count of reasoning tokens, if the event has it.
	thought int
}

func (c *choice) gaveUp() bool { return string(c.finish) == "abort" || string(c.finish) == "error" }

// says reports whether the part is output.
func (c *choice) says() bool {
	return len(c.text) > 0 || len(c.reasoning) > 0 || c.calls != nil || c.extra != ""
}

// read scans an event's data, or the body of a call that does not stream.
func (c *chunk) read(data []byte) error {
	*c = chunk{choices: c.choices[:0]}
	s := scanner{src: data}
	if s.peek() != '{' {
		s.fail("an object")
	}
	var timed Usage
	var thought int
	for ok := s.enter('{'); ok && s.more('}'); {
		from := s.member
		switch string(s.key()) {
		case "choices":
			for ok := s.enter('['); ok && s.more(']'); {
				c.choices = append(c.choices, choice{})
				c.choices[len(c.choices)-1].read(&s)
			}
		case "usage":
			if s.enter('{') {
				c.usage, thought = readUsage(&s)
				c.usageAt = span{from, s.at}
			}
		case "timings":
			if s.enter('{') {
				timed = readTimings(&s)
				c.timingsAt = span{from, s.at}
			}
		case "prompt_token_ids":
			c.promptIDs = s.numbers()
			c.promptIDsAt = span{from, s.at}
		case "error":
			if isSet(s.value()) {
				c.failure = data
			}
		case "object":
			if string(s.value()) == `"error"` { // SGLang's flat form
				c.failure = data
			}
		default:
			s.span()
		}
	}
	if c.usage == (Usage{}) {
		c.usage = timed
	}
	if len(c.choices) == 1 {
		c.choices[0].thought = thought
	}
	return s.end()
}

// numbers skips a value. If that is a list of numbers it returns their text, having
// looked only for its end, since a prompt has a great many.
func (s *scanner) numbers() []byte {
	if s.peek() == '[' && s.at+1 < len(s.src) && s.src[s.at+1]-'0' <= 9 {
		if n := bytes.IndexByte(s.src[s.at:], ']'); n > 0 {
			s.at += n + 1
			return s.src[s.at-n : s.at-1]
		}
	}
	s.span()
	return nil
}

func (c *choice) read(s *scanner) {
	for ok := s.enter('{'); ok && s.more('}'); {
		from := s.member
		switch string(s.key()) {
		case "index":
			c.index, _ = integer(s.value())
		case "text":
			c.text = escapedText(s.value())
		case "finish_reason":
			c.finish = escapedText(s.value())
			c.unfinished = c.finish == nil
		case "delta", "message":
			c.readDelta(s)
		case "token_ids":
			c.ids = s.numbers()
			c.idsAt = span{from, s.at}
		case "logprobs":
			c.logprobs = isSet(s.value())
		default:
			s.span()
		}
	}
}

func (c *choice) readDelta(s *scanner) {
	for ok := s.enter('{'); ok && s.more('}'); {
		key, value := s.key(), s.value()
		if !isSet(value) {
			continue
		}
		switch string(key) {
		case "role":
			c.role = true
		case "content":
			if c.text = escapedText(value); c.text == nil {
				c.extra = "content that is not text"
			}
		case "reasoning":
			c.reasoning, c.field = escapedText(value), "reasoning"
		case "reasoning_content":
			c.reasoning, c.field = escapedText(value), "reasoning_content"
		case "tool_calls", "function_call":
			c.calls = value
		case "refusal", "audio":
			c.extra = "content that is not text"
		}
	}
}

// readUsage reads the members of an entered usage object, and its count of reasoning tokens.
func readUsage(s *scanner) (u Usage, thought int) {
	for s.more('}') {
		switch string(s.key()) {
		case "prompt_tokens":
			u.InputTokens = count(s.value())
		case "completion_tokens":
			u.OutputTokens = count(s.value())
		case "cached_tokens":
			u.CachedTokens = count(s.value())
		case "reasoning_tokens":
			thought = count(s.value())
		case "prompt_tokens_details", "completion_tokens_details":
			if s.enter('{') {
				details, reasoned := readUsage(s)
				u.CachedTokens, thought = max(u.CachedTokens, details.CachedTokens), max(thought, reasoned)
			}
		default:
			s.span()
		}
	}
	return u, thought
}

// readTimings reads the same counts from llama.cpp's entered timings object.
func readTimings(s *scanner) (u Usage) {
	for s.more('}') {
		switch key, value := s.key(), s.value(); string(key) {
		case "cache_n":
			u.CachedTokens = count(value)
		case "prompt_n":
			u.InputTokens = count(value)
		case "predicted_n":
			u.OutputTokens = count(value)
		}
	}
	u.InputTokens += u.CachedTokens
	return u
}

func count(value []byte) int {
	n, _ := integer(value)
	return max(n, 0)
}
