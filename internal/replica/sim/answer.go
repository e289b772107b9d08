package sim

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// closingToken is the last token of an answer that ends by itself. It is not
// in the vocabulary, so a text shows whether it has ended.
const closingToken = "!"

// rememberedTokens bounds what Options.KeepState carries between requests.
const rememberedTokens = 64

// answer is the plan of one request's output, whose shape is the same for each choice.
type answer struct {
	prompt   prompt
	script   script
	tokens   int  // in all, unless a stop string comes first
	natural  bool // it ends by itself at that length, not at a limit
	unparsed bool // its reasoning is left in the text, marks and all
	named    bool // tool_choice names its tool
	leaked   []string
	choices  []choice
}

// choice is the state of one of a request's n outputs.
type choice struct {
	context     digest
	draw        int // see turn.spoke
	at, written int // its place in the script, and in that stretch
	produced    int
	thought     int // tokens of reasoning
	said        int // tokens of text
	calls       int // begun
	part        part
	name        string // of the call that is being named
	stopper     stopper
	unsent      output
	finish      string // the finish reason, once there is one
}

// part is what the parser takes the next token for.
type part int

const (
	inText part = iota
	inReasoning
	inName
	inArguments
)

// output is a stretch of a choice.
type output struct {
	reasoning, text []byte
	calls           []callPiece
	ids             []uint32
}

// A callPiece opens its call if it has the name.
type callPiece struct {
	index           int
	name, arguments string
}

func (o *output) empty() bool { return len(o.reasoning)+len(o.text)+len(o.calls) == 0 }

// plan decides the answer to r, or says why it does not fit.
func (s *Server) plan(r *request) (*answer, error) {
	wished := s.wishesOf(r)
	text := s.render(r, wished)
	a := &answer{named: r.namedTool() != "", unparsed: r.SeparateReasoning != nil && !*r.SeparateReasoning}
	if s.options.KeepState {
		a.leaked = s.swapMemory(r.lastText())
		text = strings.Join(a.leaked, "") + text
	}
	// Like vLLM, it ignores the ids without a word where there is media or an echo.
	if ids := r.Transfer.PromptIDs; len(ids) > 0 && r.chat && !s.options.NoTokenIDs && !r.Echo && !strings.Contains(text, mediaMark) {
		a.prompt = promptOf(s.seed, ids, s.options.Costs.BlockTokens)
	} else {
		a.prompt = readPrompt(s.seed, text, s.options.Costs.BlockTokens)
	}
	room := s.options.ContextLength - a.prompt.tokens
	// Like vLLM, it refuses a limit above its context, and lowers one that only the prompt leaves no room for.
	limit, _ := r.limit()
	if limit > s.options.ContextLength {
		return nil, fmt.Errorf("max_tokens=%d cannot be greater than max_model_len=%d; ask for fewer", limit, s.options.ContextLength)
	}
	if room < 1 {
		return nil, s.tooLong(a.prompt.tokens)
	}

	begun := turnOf(a.prompt.ids, r.chat)
	a.script = s.compose(r, wished, begun)
	a.tokens = min(cmp.Or(limit, room), room)
	if length := a.script.length(); length <= a.tokens {
		a.tokens, a.natural = length, true
	}

	a.choices = make([]choice, r.choices())
	for i := range a.choices {
		c := choice{context: a.prompt.digest, stopper: stopper{stops: r.Stop}, draw: i}
		if r.chat && !begun.spoke() {
			c.draw += r.Seed // vLLM gives choice i the seed plus i
		}
		// The parser learns from the prompt whether reasoning is open, but not whether a call is.
		if begun.thinking && !a.unparsed {
			c.part = inReasoning
		}
		a.choices[i] = c
	}
	return a, nil
}

func (s *Server) tooLong(tokens int) error {
	return fmt.Errorf("this model's maximum context length is %d tokens, and the prompt contains at least %d input tokens",
		s.options.ContextLength, tokens)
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
			c.finish = a.finishReason(c)
		}
	}
}

func (a *answer) produce(c *choice) {
	next := a.script[c.at]
	if c.written++; c.written >= next.words {
		c.at, c.written = c.at+1, 0
	}
	token := next.token
	if token == "" {
		if token, c.draw = c.context.word(c.draw), 0; next.quoted && token == "\n" {
			token = "."
		}
	}
	id := tokenID(token)
	c.context, c.unsent.ids = c.context.addID(id), append(c.unsent.ids, id)
	c.produced++
	a.parse(c, token)
}

// parse sorts a token into reasoning, text or a call, as an engine's parsers do.
func (a *answer) parse(c *choice, token string) {
	out := &c.unsent
	switch {
	case token == thinkMark && !a.unparsed:
		c.part = inReasoning
	case token == callMark:
		c.part, c.name = inName, ""
	case token == thoughtMark && c.part == inReasoning, token == calledMark && c.part == inArguments:
		c.part = inText
	case c.part == inReasoning:
		out.reasoning = append(out.reasoning, token...)
		c.thought++
	case c.part == inName && token != "\n":
		c.name += token
	case c.part == inName:
		out.calls = append(out.calls, callPiece{index: c.calls, name: c.name})
		c.part, c.calls = inArguments, c.calls+1
	case c.part == inArguments:
		if len(out.calls) == 0 {
			out.calls = []callPiece{{index: c.calls - 1}}
		}
		out.calls[len(out.calls)-1].arguments += token
	default:
		if c.said++; c.said <= len(a.leaked) {
			token = a.leaked[c.said-1]
		}
		text, stopped := c.stopper.push(token)
		if out.text = append(out.text, text...); stopped {
			c.finish = "stop"
		}
	}
}

func (a *answer) finishReason(c *choice) string {
	switch {
	case !a.natural:
		return "length"
	case c.calls > 0 && !a.named: // OpenAI and vLLM end a named call with "stop"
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
