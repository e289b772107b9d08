package workload

import (
	"cmp"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"
)

// promptWords are each one token in common vocabularies, and need no escaping
// in JSON.
var promptWords = strings.Fields(`the of and to in is it that was for on are with as they be at
one have this from or had by word but what some we can out other were all there when up use your
how said each she which do their time if will way about many then them write would like so these
her long make thing see him two has look more day could go come did number sound most people my
over know water than call first who may down side been now find any new work part take get place
made live where after back little only round man year came show every good give our under name
very through just form great think say help low line turn much move right old same set air play`)

const (
	// minWords keeps even the shortest prompts distinct.
	minWords = 4
	// hotPrefixes is how many prefixes stand in for a trace that is not at hand.
	hotPrefixes = 16
	// goOn asks for a long answer, for engines that cannot be told to ignore
	// their end of text. Prompts under goOnFrom words are sent without it.
	goOn      = ". Now write a very long story with these words."
	goOnWords = 11
	goOnFrom  = 16
)

// Prompts turns a Mix into an endless series of requests with bodies. Prompts
// share a prefix only where the trace's did. It is not safe for concurrent use.
type Prompts struct {
	mix    Mix
	model  string
	random *rand.Rand
	order  []int  // this lap's order through the trace
	salt   uint64 // this lap's, so that no lap finds the one before in a cache
}

// NewPrompts starts a series for the model. Give each run a fresh seed: with a
// fixed one, the second run is served from the engine's prefix cache.
func NewPrompts(mix Mix, model string, seed uint64) *Prompts {
	random := rand.New(rand.NewPCG(seed, 0x6d7573746572))
	return &Prompts{mix: mix, model: model, random: random, salt: random.Uint64()}
}

// Next returns the next request, with its Path and Body.
func (p *Prompts) Next() Request { return p.For(p.NextLengths()) }

// For gives a request of the mix's trace its Path and Body.
func (p *Prompts) For(r Request) Request {
	if r.Body != nil {
		return p.realBody(r)
	}
	words := p.words(r.InputTokens - p.mix.Dialect.TemplateTokens)
	return p.synthetic(r, max(words, minWords))
}

// OfWords returns a request of exactly that many fresh words.
func (p *Prompts) OfWords(words, outputTokens int) Request {
	return p.synthetic(Request{InputTokens: words, OutputTokens: outputTokens}, words)
}

// Vocabulary is how many different words prompts are drawn from.
func Vocabulary() int { return len(promptWords) }

// Even returns a request for one token, for calibration. Its prompt has that
// many words, each as often as any other, so that its token count owes little
// to the draw. InputTokens is its length in words, with those that end a prompt.
func (p *Prompts) Even(words int) Request {
	r, order := Request{InputTokens: words, OutputTokens: 1}, p.random.Perm(len(promptWords))
	var text []byte
	for i := range words {
		text = append(append(text, ' '), promptWords[order[i%len(order)]]...)
	}
	if !p.mix.Embeddings() {
		text, r.InputTokens = append(text, goOn...), words+goOnWords
	}
	return p.withText(r, text)
}

// NextLengths is Next without writing the body, for simulations.
func (p *Prompts) NextLengths() Request {
	n := cmp.Or(len(p.mix.requests), len(p.mix.Sample))
	if n == 0 {
		return Request{InputTokens: p.mix.InputTokens, OutputTokens: p.mix.OutputTokens}
	}
	if len(p.order) == 0 {
		p.startLap(n)
	}
	i := p.order[0]
	p.order = p.order[1:]
	if len(p.mix.requests) > 0 {
		return p.mix.requests[i]
	}
	return Request{InputTokens: p.mix.Sample[i].Input, OutputTokens: p.mix.Sample[i].Output}
}

// startLap shuffles, so that every stretch of a run sees the whole mix, unless
// the order matters because requests build on earlier ones.
func (p *Prompts) startLap(n int) {
	if len(p.mix.requests) > 0 {
		p.salt = p.random.Uint64()
	}
	if len(p.mix.requests) == 0 || p.mix.PrefixShare == 0 && !p.mix.Bodies {
		p.order = p.random.Perm(n)
		return
	}
	p.order = make([]int, n)
	for i := range p.order {
		p.order[i] = i
	}
}

func (p *Prompts) words(tokens int) int {
	return int(math.Round(float64(tokens) / cmp.Or(p.mix.Dialect.TokensPerWord, 1)))
}

func (p *Prompts) synthetic(r Request, words int) Request {
	return p.withText(r, p.text(r, words))
}

// withText gives r its Path and Body. The text must need no escaping in JSON.
func (p *Prompts) withText(r Request, text []byte) Request {
	r.Path = p.mix.Path
	body := make([]byte, 0, len(text)+256)
	switch r.Path {
	case EmbeddingsPath:
		r.OutputTokens = 0
		body = append(append(append(body, `{"input":"`...), text...), '"')
	case CompletionsPath:
		body = append(append(append(body, `{"prompt":"`...), text...), '"')
	default:
		r.Path = ChatPath
		body = append(append(append(body, `{"messages":[{"role":"user","content":"`...), text...), `"}]`...)
	}
	if r.Path != EmbeddingsPath {
		r.OutputTokens = max(r.OutputTokens, 1)
		// max_tokens is the one spelling that every engine honours.
		body = strconv.AppendInt(append(body, `,"max_tokens":`...), int64(r.OutputTokens), 10)
		body = append(body, `,"stream":true,"stream_options":{"include_usage":true}`...)
		if !p.mix.Dialect.Strict {
			body = append(body, `,"ignore_eos":true`...)
		}
	}
	r.Body = p.withModel(append(body, '}'))
	return r
}

// text is the request's shared blocks, then words of its own.
func (p *Prompts) text(r Request, words int) []byte {
	text, ending := make([]byte, 0, 6*words), ""
	if words >= goOnFrom && !p.mix.Embeddings() {
		ending, words = goOn, words-goOnWords
	}
	written := 0
	write := func(seed, id uint64, upTo int) {
		source := rand.NewPCG(seed, id)
		for ; written < min(upTo, words); written++ {
			text = append(text, ' ')
			text = append(text, promptWords[source.Uint64()%uint64(len(promptWords))]...)
		}
	}
	for i, id := range r.Blocks {
		write(p.salt, id, p.words((i+1)*p.mix.blockTokens))
	}
	if len(p.mix.requests) == 0 && p.mix.PrefixShare > 0 {
		write(p.salt, p.random.Uint64N(hotPrefixes), int(p.mix.PrefixShare*float64(words)))
	}
	write(p.random.Uint64(), p.random.Uint64(), words)
	return append(text, ending...)
}

// realBody keeps the user's request but for the model, streaming, and a few
// characters of salt before its first text.
func (p *Prompts) realBody(r Request) Request {
	r.Path = cmp.Or(r.Path, ChatPath)
	body := r.Body
	for _, path := range []string{
		"system", "system.0.text", "instructions", "messages.0.content", "messages.0.content.0.text",
		"prompt", "prompt.0", "input", "input.0", "input.0.content", "input.0.content.0.text",
	} {
		if text := gjson.GetBytes(body, path); text.Type == gjson.String {
			body = setField(body, path, strconv.FormatUint(p.salt>>32, 36)+" "+text.Str)
			break
		}
	}
	switch r.Path {
	case ChatPath, CompletionsPath:
		body = setField(setField(body, "stream", true), "stream_options.include_usage", true)
	case ResponsesPath:
		body = setField(setField(body, "stream", true), "store", false)
	case MessagesPath:
		body = setField(body, "stream", true)
	}
	r.Body = p.withModel(body)
	return r
}

func (p *Prompts) withModel(body []byte) []byte {
	if p.model == "" {
		return body
	}
	return setField(body, "model", p.model)
}

// setField leaves a body that it cannot edit as it is, for the engine to judge.
func setField[T string | bool](body []byte, path string, value T) []byte {
	edited, err := sjson.SetBytes(body, path, value)
	if err != nil {
		return body
	}
	return edited
}
