package sim

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A script is the shape of what the model has still to write. The shape follows
// from the turn so far, and each word from every token before it.
type script []stretch

// A stretch is one fixed token, or some words of the model's choosing.
type stretch struct {
	token  string
	words  int
	quoted bool // none is a newline, as inside a JSON string
}

// endless is more words than any context holds.
const endless = 1 << 30

func (s script) fixed(text string) script {
	for token := range tokens(text) {
		s = append(s, stretch{token: token})
	}
	return s
}

func (s script) words(n int, quoted bool) script {
	if n <= 0 {
		return s
	}
	return append(s, stretch{words: n, quoted: quoted})
}

func (s script) length() (n int) {
	for _, part := range s {
		n += max(part.words, 1)
	}
	return n
}

// after is what is left once n tokens are written.
func (s script) after(n int) script {
	for len(s) > 0 && n >= max(s[0].words, 1) {
		s, n = s[1:], n-max(s[0].words, 1)
	}
	if s = slices.Clone(s); len(s) > 0 {
		s[0].words -= n
	}
	return s
}

// wishes are the sizes of an answer's parts. The last user message may set
// each, with a word such as sim:calls=3.
type wishes struct {
	reasoning int // words of reasoning
	preamble  int // words of text before the first call
	calls     int // zero leaves it to tool_choice and Options.ToolCalls
	quoted    int // words in each string of a call or of structured output
}

var wishPattern = regexp.MustCompile(`sim:(reasoning|preamble|calls|string)=(\d{1,6})`)

func (s *Server) wishesOf(r *request) wishes {
	const mostCalls = 128
	w := wishes{quoted: 8}
	if !r.chat {
		return w
	}
	w.reasoning = s.options.ReasoningTokens
	for _, m := range slices.Backward(r.Messages) {
		if m.Role == "user" {
			for _, match := range wishPattern.FindAllStringSubmatch(string(m.Content), -1) {
				size := map[string]*int{"reasoning": &w.reasoning, "preamble": &w.preamble, "calls": &w.calls, "string": &w.quoted}[match[1]]
				*size, _ = strconv.Atoi(match[2]) // It is all digits.
			}
			break
		}
	}
	w.calls = min(w.calls, mostCalls)
	return w
}

// A turn is what the prompt already holds of the answer.
type turn struct {
	begun    bool
	thinking bool     // its reasoning is open
	thought  int      // tokens of reasoning
	rest     []uint32 // what follows the reasoning
}

func turnOf(ids []uint32, chat bool) turn {
	if start := lastIndex(ids, assistantMark); start >= 0 {
		ids = ids[min(start+2, len(ids)):] // past the mark and its newline
	}
	if !chat || len(ids) == 0 || ids[0] != tokenID(thinkMark) {
		return turn{begun: len(ids) > 0, rest: ids}
	}
	end := slices.Index(ids, tokenID(thoughtMark))
	if end < 0 {
		return turn{begun: true, thinking: true, thought: len(ids) - 1}
	}
	return turn{begun: true, thought: end - 1, rest: ids[end+1:]}
}

func lastIndex(ids []uint32, token string) int {
	wanted := tokenID(token)
	for i, id := range slices.Backward(ids) {
		if id == wanted {
			return i
		}
	}
	return -1
}

// compose decides what follows t. As on vLLM, a grammar knows nothing of the
// turn so far, so a forced call or an object starts afresh.
func (s *Server) compose(r *request, w wishes, t turn) script {
	var lead script
	if r.ThinkingBudget != nil {
		w.reasoning = min(w.reasoning, max(*r.ThinkingBudget, 1))
	}
	if !t.begun && w.reasoning > 0 {
		lead = lead.fixed(thinkMark)
	}
	if t.thinking || lead != nil {
		left := w.reasoning - t.thought // Templates trim reasoning, so its last word is no newline.
		lead = lead.words(left-1, false).words(min(left, 1), true).fixed(thoughtMark)
	}
	offered, forced := r.callable()
	opened := lastIndex(t.rest, callMark)
	willing := (s.options.ToolCalls || w.calls > 0) && !r.answersTool()
	schema, structured := r.schema()
	switch {
	case forced:
		return append(lead, callsAfter(r, w, t, true)...)
	case structured:
		return append(lead, instance(schema, w.quoted)...)
	case len(offered) > 0 && opened >= 0:
		return append(lead, callsAfter(r, w, t, false)...)
	case len(offered) > 0 && willing:
		return append(lead.words(w.preamble-len(t.rest), false), callsAfter(r, w, t, false)...)
	case r.chat && len(t.rest) > 0 && t.rest[0] == tokenID("{"):
		// Without its grammar the model can only guess the schema.
		return append(lead, instance(usualSchema, w.quoted).after(len(t.rest))...)
	}
	if _, limited := r.limit(); r.IgnoreEOS || limited && s.options.AnswerTokens == 0 {
		return lead.words(endless, false)
	}
	// Where a text ends depends only on its length, so a continued one ends in the same place.
	length := cmp.Or(s.options.AnswerTokens, defaultAnswerTokens)
	position := len(t.rest) % length
	if position == 0 && len(t.rest) > 0 && t.rest[len(t.rest)-1] == tokenID(closingToken) {
		return lead
	}
	return lead.words(length-position-1, false).fixed(closingToken)
}

// callsAfter writes the calls that t does not hold whole, to each tool in turn.
func callsAfter(r *request, w wishes, t turn, forced bool) (calls script) {
	offered, _ := r.callable()
	done := 0
	for _, id := range t.rest {
		if id == tokenID(calledMark) {
			done++
		}
	}
	wanted := max(w.calls, 1)
	if r.namedTool() != "" || r.ParallelCalls != nil && !*r.ParallelCalls {
		wanted = 1
	}
	opened := lastIndex(t.rest, callMark)
	inside := opened > lastIndex(t.rest, calledMark)
	if forced || inside {
		wanted = max(wanted, done+1)
	}
	for i := done; i < wanted; i++ {
		function := offered[i%len(offered)].Function
		calls = calls.fixed(callMark + function.Name + "\n")
		calls = append(calls, instance(argumentsSchema(function.Parameters), w.quoted)...).fixed(calledMark)
	}
	if inside && !forced {
		return calls.after(len(t.rest) - opened)
	}
	return calls
}

// spoke reports whether the model has already chosen a word in t. Only its first
// word depends on the seed and the choice's index, as if that alone were sampled.
func (t turn) spoke() bool {
	return t.thought > 0 || slices.ContainsFunc(t.rest, func(id uint32) bool { return strings.HasPrefix(spelled[id], " ") })
}
