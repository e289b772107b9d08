package workload

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"

	"muster/internal/base/invalid"
)

// The routes that a mix can be sent to.
const (
	ChatPath        = "/v1/chat/completions"
	CompletionsPath = "/v1/completions"
	EmbeddingsPath  = "/v1/embeddings"
	// Only real bodies go to these two; prompts that stand in for them go to chat.
	ResponsesPath = "/v1/responses"
	MessagesPath  = "/v1/messages"
)

var routePaths = []string{ChatPath, CompletionsPath, EmbeddingsPath, ResponsesPath, MessagesPath}

// mixSampleSize bounds the lengths that a stored Mix keeps of its trace.
const mixSampleSize = 500

// Lengths are one request's token counts.
type Lengths struct {
	Input  int `json:"in"`
	Output int `json:"out"`
}

// Mix is the traffic that a replica is loaded with. It is small and holds no
// text, so a measurement stores it and a drill can send the like of it later.
type Mix struct {
	// Trace names the file that the mix came from; it is empty for fixed lengths.
	Trace string `json:"trace,omitempty"`
	// Path is the route; empty means ChatPath.
	Path string `json:"path,omitempty"`
	// InputTokens and OutputTokens are the fixed lengths, or a trace's means.
	InputTokens  int `json:"input_tokens"`
	OutputTokens int `json:"output_tokens"`
	// Sample is a bounded random sample of a trace's lengths.
	Sample []Lengths `json:"sample,omitempty"`
	// PrefixShare is the share of a trace's prompt tokens that repeat the start
	// of an earlier prompt.
	PrefixShare float64 `json:"prefix_share,omitempty"`
	// Bodies says that the trace held real request bodies.
	Bodies  bool    `json:"bodies,omitempty"`
	Dialect Dialect `json:"dialect,omitzero"`
	// Notes say which of the trace's rows were left out, and why.
	Notes []string `json:"notes,omitempty"`
	// Sessions is set for traffic in which each turn waits for the answer to the last.
	Sessions Packed `json:"sessions,omitempty"`

	// The whole trace, in a mix that has not been through storage.
	requests    []Request
	blockTokens int
}

// Dialect is what calibration learned about one server. The zero value assumes
// one token a word and no chat template.
type Dialect struct {
	TokensPerWord float64 `json:"tokens_per_word,omitempty"`
	// TemplateTokens is what the server counts beyond a prompt's own words.
	TemplateTokens int `json:"template_tokens,omitempty"`
	// Strict is set for a server that refuses the field ignore_eos.
	Strict bool `json:"strict,omitempty"`
}

// FixedMix is chat traffic of one prompt length and one answer length.
func FixedMix(inputTokens, outputTokens int) Mix {
	return Mix{InputTokens: inputTokens, OutputTokens: outputTokens}
}

// TraceMix is traffic with the lengths, shared prefixes and bodies of a trace.
func TraceMix(t *Trace) Mix {
	m := Mix{Trace: t.Name, Notes: t.Notes, blockTokens: t.BlockTokens}
	m.setRequests(t.Requests)
	if m.Bodies {
		m.Path = t.Requests[0].Path
	}
	return m
}

// SampledMix is traffic drawn from the requests' lengths, under a trace's name.
func SampledMix(name string, requests []Request) Mix {
	m := Mix{Trace: name}
	m.summarize(requests)
	return m
}

// ListedMix is traffic drawn from a list of lengths, as a checklist gives them.
func ListedMix(lengths Pairs, prefixShare float64) Mix {
	requests := make([]Request, len(lengths))
	for i, pair := range lengths {
		requests[i] = Request{InputTokens: pair[0], OutputTokens: pair[1]}
	}
	m := SampledMix("listed lengths", requests)
	m.PrefixShare = prefixShare
	return m
}

func (m *Mix) setRequests(requests []Request) {
	m.requests = requests
	m.Bodies = slices.ContainsFunc(requests, func(r Request) bool { return r.Body != nil })
	m.PrefixShare = prefixShare(requests, m.blockTokens)
	m.summarize(requests)
}

// summarize sets the means, and a sample with one draw from each stretch.
func (m *Mix) summarize(requests []Request) {
	n := len(requests)
	if n == 0 {
		return
	}
	var input, output float64
	for _, r := range requests {
		input, output = input+float64(r.InputTokens), output+float64(r.OutputTokens)
	}
	m.InputTokens, m.OutputTokens = int(math.Round(input/float64(n))), int(math.Round(output/float64(n)))
	random := rand.New(rand.NewPCG(1, uint64(n)))
	m.Sample = make([]Lengths, min(n, mixSampleSize))
	for i := range m.Sample {
		from, to := i*n/len(m.Sample), (i+1)*n/len(m.Sample)
		r := requests[from+random.IntN(to-from)]
		m.Sample[i] = Lengths{r.InputTokens, r.OutputTokens}
	}
}

func prefixShare(requests []Request, blockTokens int) float64 {
	// No measurement gets further into a trace than this many distinct blocks.
	const maxBlocks = 1 << 21
	seen := map[uint64]struct{}{}
	var shared, total int
	for _, r := range requests {
		if len(seen) > maxBlocks {
			break
		}
		known := 0
		for i, id := range r.Blocks {
			if _, ok := seen[id]; ok && known == i {
				known++
			}
			seen[id] = struct{}{}
		}
		shared += min(known*blockTokens, r.InputTokens)
		total += r.InputTokens
	}
	if total == 0 {
		return 0
	}
	return math.Round(float64(shared)/float64(total)*1000) / 1000
}

// Check reports a mix that cannot be sent, as a invalid.Errorf error.
func (m Mix) Check() error {
	const mostTokens = 1 << 24
	for _, l := range append([]Lengths{{m.InputTokens, m.OutputTokens}}, m.Sample...) {
		if min(l.Input, l.Output) < 0 || max(l.Input, l.Output) > mostTokens {
			return invalid.Errorf("a request of %d tokens in and %d out cannot be sent; lengths go up to %d", l.Input, l.Output, mostTokens)
		}
	}
	for _, r := range append([]Request{{Path: m.Path}}, m.requests...) {
		if r.Path != "" && !slices.Contains(routePaths, r.Path) {
			return invalid.Errorf("requests to %s cannot be measured; use those to %s", r.Path, strings.Join(routePaths, ", "))
		}
	}
	return nil
}

// IsZero reports whether the mix says nothing about lengths.
func (m Mix) IsZero() bool { return m.InputTokens == 0 && m.OutputTokens == 0 && !m.Bodies }

// Embeddings reports whether the mix asks for embeddings rather than text.
func (m Mix) Embeddings() bool { return m.Path == EmbeddingsPath }

// Rewrite returns the mix with each of its real bodies edited.
func (m Mix) Rewrite(edit func(Request) (Request, error)) (_ Mix, err error) {
	if !m.Bodies || len(m.requests) == 0 {
		return m, nil
	}
	m.requests = slices.Clone(m.requests)
	for i := 0; i < len(m.requests) && err == nil; i++ {
		m.requests[i], err = edit(m.requests[i])
	}
	m.Path = m.requests[0].Path
	return m, err
}

// Within shortens the trace's requests that would overflow a context of that
// many tokens, and returns the share of them. Fixed lengths and real bodies are
// left alone.
func (m Mix) Within(context int) (Mix, float64) {
	fitted, shortened := slices.Clone(m.requests), 0
	if len(fitted) == 0 {
		for _, l := range m.Sample {
			fitted = append(fitted, Request{InputTokens: l.Input, OutputTokens: l.Output})
		}
	}
	for i := range fitted {
		r := &fitted[i]
		if m.Embeddings() {
			r.OutputTokens = 0
		}
		if r.Body == nil && r.InputTokens+r.OutputTokens > context {
			r.OutputTokens = min(r.OutputTokens, max(context/2, context-r.InputTokens))
			r.InputTokens = context - r.OutputTokens
			shortened++
		}
	}
	switch {
	case shortened == 0:
		return m, 0
	case len(m.requests) > 0:
		m.setRequests(fitted)
	default:
		m.summarize(fitted)
	}
	return m, float64(shortened) / float64(len(fitted))
}

// String describes the mix for the operator.
func (m Mix) String() string {
	lengths := fmt.Sprintf("%d tokens in, %d out", m.InputTokens, m.OutputTokens)
	if m.Embeddings() {
		lengths = fmt.Sprintf("embeddings of %d tokens", m.InputTokens)
	}
	if m.Trace == "" {
		return lengths
	}
	text := fmt.Sprintf("%s (on average %s", m.Trace, lengths)
	if m.PrefixShare > 0 {
		text += fmt.Sprintf("; %.0f%% shared prefixes", 100*m.PrefixShare)
	}
	return text + ")"
}
