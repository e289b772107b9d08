package sim

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// closingToken is the last token of an answer that ends by itself. It is not
// in the vocabulary, so a text shows whether it has ended.
const closingToken = "!"

// rememberedTokens bounds what Options.KeepState carries between requests.
const rememberedTokens = 64

// answer is the plan of one request's output, the same for each choice: first
// reasoning, then any leaked text, then words or a tool call's arguments.
type answer struct {
	prompt    prompt
	tokens    int  // in all, unless a stop string comes first
	natural   bool // it ends by itself at that length, not at a limit
	reasoning int
	leaked    []string
	tool      string
	choices   []choice
}

// choice is the state of one of a request's n outputs.
type choice struct {
	words, thoughts digest
	stopper         stopper
	produced        int
	unsent          output
	finish          string // the finish reason, once there is one
}

// output is a stretch of a choice.
type output struct {
	reasoning, text, arguments []byte
	opensCall                  bool
}

func (o *output) empty() bool {
	return len(o.reasoning)+len(o.text)+len(o.arguments) == 0
}

// plan decides the answer to r, or says why it does not fit.
func (s *Server) plan(r *request) (*answer, error) {
	text, begun := r.render(!s.options.NoContinue)
	a := &answer{tool: r.tool(s.options.ToolCalls)}
	if s.options.KeepState {
		a.leaked = s.swapMemory(r.lastText())
		text = strings.Join(a.leaked, "") + text
	}
	a.prompt = readPrompt(s.seed, text, s.options.Costs.BlockTokens)
	room := s.options.ContextLength - a.prompt.tokens
	// Like vLLM, it refuses a limit above its context, and lowers one that only the prompt leaves no room for.
	limit, limited := r.limit()
	if limit > s.options.ContextLength {
		return nil, fmt.Errorf("max_tokens=%d cannot be greater than max_model_len=%d; ask for fewer", limit, s.options.ContextLength)
	}
	if room < 1 {
		return nil, s.tooLong(a.prompt.tokens)
	}
	if r.chat && begun == "" && !r.thinkingOff {
		a.reasoning = s.options.ReasoningTokens
	}

	a.tokens = min(cmp.Or(limit, room), room)
	if !r.IgnoreEOS && (!limited || s.options.AnswerTokens > 0 || a.tool != "") {
		if length := a.reasoning + s.tokensToEnd(begun, a.tool != ""); length <= a.tokens {
			a.tokens, a.natural = length, true
		}
	}

	a.choices = make([]choice, r.choices())
	for i := range a.choices {
		words := a.prompt.digest
		if i > 0 {
			words = words.add(strconv.Itoa(i))
		}
		a.choices[i] = choice{words: words, thoughts: words.add("think"), stopper: stopper{stops: r.Stop}}
	}
	return a, nil
}

func (s *Server) tooLong(tokens int) error {
	return fmt.Errorf("this model's maximum context length is %d tokens, and the prompt contains at least %d input tokens",
		s.options.ContextLength, tokens)
}

// tokensToEnd is how much more an answer says before it ends by itself. It
// depends only on the text begun, so a continued answer ends in the same place.
func (s *Server) tokensToEnd(begun string, toolCall bool) int {
	const argumentTokens = 8
	if toolCall {
		return argumentTokens
	}
	length := cmp.Or(s.options.AnswerTokens, defaultAnswerTokens)
	position := CountTokens(begun) % length
	if position == 0 && strings.HasSuffix(begun, closingToken) {
		return 0
	}
	return length - position
}

// swapMemory remembers text for the next request and returns the last one's.
func (s *Server) swapMemory(text string) []string {
	var kept []string
	for token := range tokens(text) {
		if kept = append(kept, strings.Clone(token)); len(kept) == rememberedTokens {
			break
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	kept, s.memory = s.memory, kept
	return kept
}

// advance brings each unfinished choice up to n tokens.
func (a *answer) advance(n int) {
	for i := range a.choices {
		c := &a.choices[i]
		for c.finish == "" && c.produced < min(n, a.tokens) {
			a.produce(c)
		}
		if c.finish == "" && c.produced == a.tokens {
			c.unsent.text = append(c.unsent.text, c.stopper.held...)
			c.finish = a.finishReason()
		}
	}
}

func (a *answer) produce(c *choice) {
	position := c.produced - a.reasoning
	c.produced++
	last := a.natural && c.produced == a.tokens
	switch {
	case position < 0:
		c.unsent.reasoning = append(c.unsent.reasoning, c.thoughts.next()...)
	case a.tool != "":
		piece := strings.ReplaceAll(c.words.next(), "\n", `\n`)
		if position == 0 {
			piece, c.unsent.opensCall = `{"text":"`, true
		} else if last {
			piece = `"}`
		}
		c.unsent.arguments = append(c.unsent.arguments, piece...)
	default:
		piece := c.words.next()
		if position < len(a.leaked) {
			piece = a.leaked[position]
		} else if last {
			piece = closingToken
		}
		text, stopped := c.stopper.push(piece)
		c.unsent.text = append(c.unsent.text, text...)
		if stopped {
			c.finish = "stop"
		}
	}
}

func (a *answer) finishReason() string {
	switch {
	case !a.natural:
		return "length"
	case a.tool != "":
		return "tool_calls"
	}
	return "stop"
}

func (a *answer) finished() bool {
	return !slices.ContainsFunc(a.choices, func(c choice) bool { return c.finish == "" })
}

func (a *answer) produced() int {
	total := 0
	for i := range a.choices {
		total += a.choices[i].produced
	}
	return total
}
