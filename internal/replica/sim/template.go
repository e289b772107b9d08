package sim

import (
	"cmp"
	"strings"

	"github.com/tidwall/gjson"
)

// render applies the chat template. A trailing assistant message is left open,
// without its calls. Like Qwen3's, the template drops the reasoning of earlier
// turns, and closes that of the last.
func (s *Server) render(r *request, w wishes) string {
	messages, canContinue := r.Messages, !s.options.NoContinue
	var begun *message
	switch {
	case !r.chat && canContinue:
		return r.Prompt[0]
	case !r.chat:
		messages = []message{{Role: "user", Content: content(r.Prompt[0])}}
	case canContinue && messages[len(messages)-1].Role == "assistant":
		messages, begun = messages[:len(messages)-1], &messages[len(messages)-1]
	}
	var b strings.Builder
	for _, offered := range r.Tools {
		b.WriteString(offered.Function.Name + "\n")
	}
	for _, m := range messages {
		if m.Role == "assistant" {
			m.Role = assistantMark
		}
		b.WriteString(m.Role + "\n")
		b.WriteString(string(m.Content))
		for _, call := range m.Calls {
			// Chat gives the arguments as a string, and Messages as an object.
			arguments := gjson.ParseBytes(call.Function.Arguments).String()
			b.WriteString(callMark + call.Function.Name + "\n" + gjson.Get(arguments, "@ugly").Raw + calledMark)
		}
		b.WriteString("\n")
	}
	b.WriteString(assistantMark + "\n")
	if begun != nil {
		b.WriteString(s.renderBegun(begun, w))
	} else if w.reasoning > 0 && r.thinkingOff() {
		b.WriteString(thinkMark + thoughtMark)
	}
	return b.String()
}

func (s *Server) renderBegun(m *message, w wishes) string {
	text, reasoning := string(m.Content), cmp.Or(m.Reasoning, m.ReasoningContent)
	switch {
	case w.reasoning == 0 || strings.HasPrefix(text, thinkMark):
		return text
	case s.options.OpenReasoning && text == "" && reasoning != "":
		return thinkMark + reasoning
	}
	return thinkMark + reasoning + thoughtMark + text
}

// prompted is r's prompt as text.
func (s *Server) prompted(r *request) string { return s.render(r, s.wishesOf(r)) }
