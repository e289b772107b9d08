package wire

import (
	"fmt"
	"net/http"
	"regexp"
	"strconv"
)

// OverflowCode is OpenAI's word for a request that does not fit the context.
const OverflowCode = "context_length_exceeded"

// The engines tell of an overflow only in prose, which differs by version.
var (
	overflowWords = regexp.MustCompile("(?i)maximum context length|model's context length|maximum model length|maximum allowed length|max_model_len[= ]|" +
		"exceeds the (available )?context|supports at most \\d+ completion|`max_new_tokens` must be <=|`inputs` must have less")
	contextWords = regexp.MustCompile(`(?i)(?:length (?:is|of) |(?:context|allowed) (?:length|size) \(|max_model_len[= ](?:max_total_tokens=)?|at most |must be <= |less than )(\d+)`)
	promptWords  = regexp.MustCompile(`(?i)(\d+) (?:tokens from the input|in the messages|in the prompt)|(?:has|contains) (\d+) (?:input )?tokens|` +
		`(?:input|request|input length|prompt) \((?:length )?(\d+)|(?:prompt length|given:) (\d+)`)
	// vLLM stops reading a prompt as soon as it knows that it is too long.
	leastPromptWords = regexp.MustCompile(`(?:at least|upper bound for) (\d+) input tokens`)
)

// An Overflow is an engine's word that a prompt and its token limit do not fit
// the context. A size is zero where the engine does not give it.
type Overflow struct {
	Context, Prompt int
	// Exact is unset if the prompt may be longer than Prompt.
	Exact bool
}

// Overflow reports whether the error is one.
func (e *Error) Overflow() (o Overflow, is bool) {
	if !overflowWords.MatchString(e.Message) {
		return o, false
	}
	o.Context, o.Prompt = numberIn(e.Message, contextWords), numberIn(e.Message, promptWords)
	if o.Exact = o.Prompt > 0; !o.Exact {
		o.Prompt = numberIn(e.Message, leastPromptWords)
	}
	return o, true
}

func numberIn(text string, pattern *regexp.Regexp) int {
	for _, group := range pattern.FindStringSubmatch(text) {
		if n, err := strconv.Atoi(group); err == nil {
			return n
		}
	}
	return 0
}

// Useful is the least room in which an answer is worth starting, for a client
// that asked for a limit. With less, the client should shorten its conversation.
func (o Overflow) Useful(asked int) int { return max(min(1024, o.Context/8, asked/2), 1) }

// Lower returns the limit to try after one was refused, or zero if none of at
// least useful tokens can fit.
func (o Overflow) Lower(refused, useful int) int {
	room := o.Context - o.Prompt
	switch {
	case room < useful, refused <= useful, o.Exact && room > refused:
		return 0
	case o.Exact, o.Prompt == 0 && refused > o.Context:
		return min(room, refused-1) // some versions of SGLang keep one token back
	}
	return max(min(room, refused/2), useful)
}

// Cue words an overflow so that the route's clients shorten their conversation and
// try again. Most look for the code, or for the engine's own words.
func (o Overflow) Cue(at *Endpoint, engineWords string, useful int) *Error {
	if at.overflow != nil {
		engineWords = at.overflow(o, useful) + engineWords
	}
	return &Error{Status: http.StatusBadRequest, Code: OverflowCode, Message: engineWords}
}

// promptTooLong is Anthropic's sentence, in which Claude Code looks for two numbers.
func promptTooLong(o Overflow, useful int) string {
	most := o.Context
	if most == 0 {
		return "prompt is too long; "
	} else if o.Prompt <= most {
		most -= useful
	}
	return fmt.Sprintf("prompt is too long: %d tokens > %d maximum; ", max(o.Prompt, most+1), most)
}

// cueCodex returns a whole stream that only fails. Codex takes a status as final,
// and compacts only after a stream that fails with the code.
func cueCodex(e *Error, header http.Header) []byte {
	if e.Code != OverflowCode || !fromCodex(header) {
		return nil
	}
	return appendOwnEvent(nil, "response.failed", `,"sequence_number":0,"response":{"object":"response","status":"failed","output":[],"error":{"code":%s,"message":%s}}`,
		quote(e.Code), quote(e.Message))
}
