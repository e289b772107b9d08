package testkit

import (
	"math"
	"slices"
	"strings"
)

// Words that steer the thinker from anywhere in its prompt. With none, it
// reasons and then writes a short text, or with thinking off an endless one.
// Once the prompt holds a tool's result, it calls nothing and writes the short
// text. Held to ThinkerSchema, it writes such an object.
const (
	// Ramble asks for the endless text after the reasoning too.
	Ramble = "RAMBLE"
	// Weather asks for a call of get_weather, with a long "city".
	Weather = "WEATHER"
	// Twice asks for two calls of get_weather.
	Twice = "TWICE"
	// CallBash and CallExec ask for ThinkerShell to be run by the tool Bash of
	// Claude Code, and by the tool exec_command of Codex.
	CallBash = "CALL_BASH"
	CallExec = "CALL_EXEC"
)

const (
	// ThinkerSchema is the JSON schema that the thinker can follow.
	ThinkerSchema = `{"type":"object","properties":{"answer":{"type":"string"}},"required":["answer"],"additionalProperties":false}`
	// ThinkerShell is the command in the thinker's calls of a shell.
	ThinkerShell = "echo the-shell-ran"
	// ThinkerContext is the thinker's context, in tokens.
	ThinkerContext = 65536
)

const (
	turnStart = "<|im_start|>"
	turnEnd   = "<|im_end|>"
)

// thinkerTemplate has the markers of Qwen3, so that the engines' own parsers
// read the answers. It lists tools by name only, which halves an agent's prompt.
const thinkerTemplate = `{%- if tools %}{{- '<|im_start|>system\n<tools>' }}
{%- for tool in tools %}{{- '\n' + tool.function.name }}{%- endfor %}{{- '\n</tools><|im_end|>\n' }}{%- endif %}
{%- for m in messages %}
{%- set content = m.content if m.content is string else '' %}
{%- if m.role == 'tool' %}{{- '<|im_start|>user\n<tool_response>\n' + content + '\n</tool_response>' }}
{%- elif m.role == 'assistant' %}{{- '<|im_start|>assistant\n' }}
{%- set reasoning = m.reasoning_content if m.reasoning_content is string else '' %}
{%- if loop.last or reasoning %}{{- '<think>\n' + reasoning.strip('\n') + '\n</think>\n\n' }}{%- endif %}
{{- content.lstrip('\n') }}
{%- if m.tool_calls %}{%- for call in m.tool_calls %}
{{- '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' }}{{- call.function.arguments | tojson }}{{- '}\n</tool_call>' }}
{%- endfor %}{%- endif %}
{%- else %}{{- '<|im_start|>' + m.role + '\n' + content }}{%- endif %}
{{- '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{- '<|im_start|>assistant\n' }}
{%- if enable_thinking is defined and enable_thinking is false %}{{- '<think>\n\n</think>\n\n' }}{%- endif %}
{%- endif %}`

// script is all that the thinker knows. Its next token follows from the last
// one and from the mood, which is the latest of moods that its text holds. So it
// tests protocols and parsers; only token counts can show that it saw a whole prompt.
type script struct {
	moods []string
	// said lists the script's tokens, in the order of their first use.
	said []string
	// after and during add to the logit of a pair's second token: after its
	// first, or while its first is the mood. The token "" is any not in said.
	after, during map[[2]string]float32
}

// The logits are so far apart that any temperature gives the same text.
const (
	certain  = 200
	fallback = 150 // chosen when a grammar forbids what is certain
	nudge    = 20
)

func (s *script) link(from, to string, logit float32) {
	for _, token := range []string{from, to} {
		if token != "" && !slices.Contains(s.said, token) {
			s.said = append(s.said, token)
		}
	}
	s.after[[2]string{from, to}] = logit
}

func (s *script) chain(parts ...[]string) {
	tokens := slices.Concat(parts...)
	for i, token := range tokens[1:] {
		s.link(tokens[i], token, certain)
	}
}

// fork goes on by the mood, and to otherwise in a mood that it does not list.
func (s *script) fork(from, otherwise string, byMood map[string]string) {
	s.link(from, otherwise, certain+nudge)
	for _, mood := range s.moods {
		if to, listed := byMood[mood]; listed {
			s.link(from, to, certain)
			s.during[[2]string{mood, to}] = 2 * nudge
		}
	}
}

func thinkerScript() *script {
	const okay, result, oslo, rome, call, closing = "\nOkay", "<tool_response>", ` "Oslo`, ` "Rome`, "<tool_call>", "\"}}\n"
	s := &script{
		moods: []string{okay, Ramble, Weather, Twice, oslo, rome, CallBash, CallExec, result},
		after: map[[2]string]float32{}, during: map[[2]string]float32{},
	}
	var plain, titled []string
	for word := range strings.FieldsSeq(tinyWords) {
		plain, titled = append(plain, " "+word), append(titled, " "+strings.ToUpper(word[:1])+word[1:])
	}
	these := func(tokens ...string) []string { return tokens }

	s.chain(these("\n", "<think>", okay), titled[:40], these(".\n", "</think>", "\n\n"))
	s.fork("\n\n", "Once", map[string]string{okay: "Hello", result: "Hello", Weather: call, Twice: call, CallBash: call, CallExec: call})
	s.chain(these("Hello"), titled[40:100], these(".", turnEnd))
	s.chain(these("Once"), plain[:90], these(","), plain[90:], these(";\n", "Once"))
	s.link("", plain[0], certain)
	s.link(turnEnd, "Once", certain) // for ignore_eos

	s.chain(these(call, "\n{\"name\":"))
	s.fork("\n{\"name\":", ` "get_weather",`, map[string]string{CallBash: ` "Bash",`, CallExec: ` "exec_command",`})
	for _, name := range these(` "get_weather",`, ` "Bash",`, ` "exec_command",`) {
		s.link(name, ` "arguments":`, certain)
	}
	s.fork(` "arguments":`, ` {"city":`, map[string]string{CallBash: ` {"command":`, CallExec: ` {"cmd":`})
	s.fork(` {"city":`, ` "Paris`, map[string]string{Twice: oslo, oslo: rome})
	s.chain(these(` "Paris`), titled[100:130], these(closing, "</tool_call>"))
	s.chain(these(oslo), titled[130:140], these(closing))
	s.chain(these(rome), titled[140:150], these(closing))
	s.chain(these(` {"command":`, ` "`+ThinkerShell, closing))
	s.link(` {"cmd":`, ` "`+ThinkerShell, certain)
	s.fork("</tool_call>", turnEnd, map[string]string{oslo: call})
	s.link("</tool_call>", turnEnd, certain+3*nudge) // against the moods that asked for the first call
	s.during[[2]string{oslo, call}] = 4 * nudge

	s.chain(these(`{"answer":`, ` "yes`), titled[150:180], these(`"}`, turnEnd))
	for _, start := range these("\n", "</think>", "\n\n") {
		s.link(start, `{"answer":`, fallback)
	}
	for _, mood := range s.moods {
		if !slices.Contains(s.said, mood) {
			s.link(mood, plain[0], certain)
		}
	}
	return s
}

// thinkerHead is the size of the one attention head, and of the idle MLP.
const thinkerHead = 32

// tensor is a matrix, or with no rows a vector, under its name in each format.
type tensor struct {
	gguf, safetensors string
	rows, columns     int
	values            []float32
}

func (t tensor) set(row, column int, value float64) { t.values[row*t.columns+column] = float32(value) }

// weights turns the script into a Llama of one layer. The residual stream has a
// dimension that is always 1, one for any other token, one for each token of the
// script, and one for each mood. Attention falls on the latest mood's token.
func (s *script) weights(vocabulary []string) (width int, tensors []tensor) {
	const always, other = 0, 1
	last := func(token string) int { return other + 1 + slices.Index(s.said, token) }
	mood := func(token string) int { return other + 1 + len(s.said) + slices.Index(s.moods, token) }
	width = (mood(s.moods[0]) + len(s.moods) + 63) &^ 63
	add := func(gguf, safetensors string, rows, columns int) tensor {
		t := tensor{gguf + ".weight", safetensors + ".weight", rows, columns, make([]float32, rows*columns)}
		if rows == 0 {
			t.values = slices.Repeat([]float32{1}, columns)
		}
		tensors = append(tensors, t)
		return t
	}
	const layer = "model.layers.0."
	embed := add("token_embd", "model.embed_tokens", len(vocabulary), width)
	output := add("output", "lm_head", len(vocabulary), width)
	query := add("blk.0.attn_q", layer+"self_attn.q_proj", thinkerHead, width)
	key := add("blk.0.attn_k", layer+"self_attn.k_proj", thinkerHead, width)
	value := add("blk.0.attn_v", layer+"self_attn.v_proj", thinkerHead, width)
	attended := add("blk.0.attn_output", layer+"self_attn.o_proj", width, thinkerHead)
	add("blk.0.ffn_gate", layer+"mlp.gate_proj", thinkerHead, width)
	add("blk.0.ffn_up", layer+"mlp.up_proj", thinkerHead, width)
	add("blk.0.ffn_down", layer+"mlp.down_proj", width, thinkerHead)
	add("blk.0.attn_norm", layer+"input_layernorm", 0, width)
	add("blk.0.ffn_norm", layer+"post_attention_layernorm", 0, width)
	add("output_norm", "model.norm", 0, width)

	unit := math.Sqrt(2 / float64(width)) // undoes the norm of a vector with two ones
	for id, token := range vocabulary {
		embed.set(id, always, 1)
		embed.set(id, last(token), 1)
	}
	const still = thinkerHead - 1 // the dimension that position turns least, in both formats
	query.set(still, always, unit*math.Sqrt(thinkerHead))
	for rank, token := range s.moods {
		key.set(still, last(token), unit*25*float64(rank+1))
		value.set(rank, last(token), unit)
		attended.set(mood(token), rank, 1)
	}
	for pair, logit := range s.after {
		output.set(slices.Index(vocabulary, pair[1]), last(pair[0]), unit*float64(logit))
	}
	for pair, logit := range s.during {
		output.set(slices.Index(vocabulary, pair[1]), mood(pair[0]), unit*float64(logit))
	}
	// Under a grammar that it has no script for, it closes what it can.
	for _, token := range []string{`"`, "}", "]"} {
		output.set(slices.Index(vocabulary, token), always, unit*nudge)
	}
	return width, tensors
}
