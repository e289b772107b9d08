package wire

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
	usageAt, timingsAt span
	failure            []byte // the engine's error, as JSON
}

// A choice is what one event adds to one of the answers, in any protocol.
type choice struct {
	index  int
	text   []byte // still escaped
	finish []byte
	// unfinished is set by a finish reason of null.
	unfinished bool
	role       bool
	// extra names output other than text, such as "a tool call".
	extra string
}

func (c choice) gaveUp() bool { return string(c.finish) == "abort" || string(c.finish) == "error" }

// read scans an event's data, or the body of a call that does not stream.
func (c *chunk) read(data []byte) error {
	*c = chunk{choices: c.choices[:0]}
	s := scanner{src: data}
	if s.peek() != '{' {
		s.fail("an object")
	}
	var timed Usage
	for ok := s.enter('{'); ok && s.more('}'); {
		from := s.member
		switch string(s.key()) {
		case "choices":
			for ok := s.enter('['); ok && s.more(']'); {
				c.choices = append(c.choices, readChoice(&s))
			}
		case "usage":
			if s.enter('{') {
				c.usage = readUsage(&s)
				c.usageAt = span{from, s.at}
			}
		case "timings":
			if s.enter('{') {
				timed = readTimings(&s)
				c.timingsAt = span{from, s.at}
			}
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
	return s.end()
}

func readChoice(s *scanner) (c choice) {
	for ok := s.enter('{'); ok && s.more('}'); {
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
		default:
			s.span()
		}
	}
	return c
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
		case "reasoning", "reasoning_content":
			c.extra = "reasoning"
		case "tool_calls", "function_call":
			c.extra = "a tool call"
		case "refusal", "audio":
			c.extra = "content that is not text"
		}
	}
}

// readUsage reads the members of an entered usage object.
func readUsage(s *scanner) (u Usage) {
	for s.more('}') {
		switch string(s.key()) {
		case "prompt_tokens":
			u.InputTokens = count(s.value())
		case "completion_tokens":
			u.OutputTokens = count(s.value())
		case "cached_tokens":
			u.CachedTokens = count(s.value())
		case "prompt_tokens_details":
			if s.enter('{') {
				u.CachedTokens = readUsage(s).CachedTokens
			}
		default:
			s.span()
		}
	}
	return u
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
