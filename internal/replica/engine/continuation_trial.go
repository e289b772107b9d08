package engine

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"unicode"

	"muster/internal/traffic/wire"
)

// Prose, and not a list or a count, which a model would pick up again in a new
// turn as well.
const (
	probeQuestion = "Describe a river at dawn in a long paragraph."
	probeMessages = `"messages":[{"role":"user","content":"` + probeQuestion + `"}]`
	probePrompt   = `"prompt":"At dawn the river was quiet, and the old ferryman"`
)

// A probeRoute is how to ask one route for a greedy answer: prompt holds the
// members that every request has, and limit formats its bound on tokens.
type probeRoute struct{ path, prompt, limit string }

var (
	chatRoute        = probeRoute{wire.ChatPath, probeMessages + `,"temperature":0`, `"max_tokens":%d`}
	completionsRoute = probeRoute{"/v1/completions", probePrompt + `,"temperature":0`, chatRoute.limit}
	messagesRoute    = probeRoute{"/v1/messages", chatRoute.prompt, chatRoute.limit}
	ollamaRoute      = probeRoute{"/api/chat", probeMessages, `"options":{"temperature":0,"num_predict":%d}`}
)

// A prober makes one route's trial requests. They go through wire as the
// router's do, so that what is proved is what will run.
type prober struct {
	ctx    context.Context
	client *Client
	id     Identity
	probeRoute
	// proof is what has been found so far, and shapes each request.
	proof *wire.Continuation
	// quiet is set if the prompt has to turn reasoning off.
	quiet bool
}

func (p *prober) on(route probeRoute) *prober {
	other := *p
	other.probeRoute = route
	return &other
}

// A trial is an answer as a client would have got it.
type trial struct {
	*wire.Answer
	// chunks is the text of each event, and first the engine's usage as of its first output.
	chunks []string
	first  wire.Usage
}

// A reference is an uninterrupted answer.
type reference struct {
	chunks []string
	// tokens and promptTokens are zero if the engine does not say.
	tokens, promptTokens int
}

func (r *reference) text() string { return strings.Join(r.chunks, "") }

// after is the start of what follows a cut.
func (r *reference) after(cut int) string {
	return strings.Join(r.chunks[cut:min(cut+sampleTokens, len(r.chunks))], "")
}

func (r *reference) leavesTurnOpen(growth int) bool {
	return r.promptTokens > 0 && growth > 0 && growth <= r.tokens+1
}

func (r *reference) endsInSpace(cut int) bool {
	return strings.TrimRightFunc(r.chunks[cut-1], unicode.IsSpace) != r.chunks[cut-1]
}

func (r *reference) cutsAtSpace() bool {
	cuts := r.cuts()
	return len(cuts) > 0 && r.endsInSpace(cuts[0])
}

// cuts lists where to cut, by the number of chunks kept. A cut after white
// space is the hardest, so one comes first if there is any.
func (r *reference) cuts() []int {
	var cuts []int
	for cut := 1; cut < len(r.chunks) && cuts == nil; cut++ {
		if r.endsInSpace(cut) && strings.TrimSpace(strings.Join(r.chunks[:cut], "")) != "" {
			cuts = append(cuts, cut)
		}
	}
	for _, cut := range []int{3, 6, 1, 8, 2, 5} {
		if cut < len(r.chunks) && len(cuts) < maxCuts && !slices.Contains(cuts, cut) {
			cuts = append(cuts, cut)
		}
	}
	return cuts
}

func (p *prober) reference() (*reference, error) {
	ref := new(reference)
	// Where a chunk holds several tokens, it takes more of them to have cuts.
	for _, limit := range []int{referenceTokens, 4 * referenceTokens} {
		got, err := p.generate(fmt.Sprintf(p.limit, limit), 0)
		if err != nil {
			return nil, err
		}
		if got.Kinds&wire.Reasoning != 0 {
			return nil, errReasons
		} else if got.Extra != "" {
			return nil, unproved("the model's answers start with " + got.Extra)
		}
		ref.chunks, ref.tokens = got.chunks, got.Usage.OutputTokens
		if ref.tokens == 0 && got.FinishReason == "length" {
			ref.tokens = limit
		}
		if len(ref.chunks) > 3 || got.FinishReason != "length" {
			break
		}
	}
	var err error
	ref.promptTokens, err = p.promptTokens("")
	return ref, err
}

func (p *prober) newCall(stream bool, fields string) (wire.Call, error) {
	model, _ := json.Marshal(p.id.Model) // a string always encodes
	body := fmt.Sprintf(`{"model":%s,%s,"stream":%t,%s`, model, p.prompt, stream, fields)
	call, refusal := wire.Endpoints[p.path].Read("application/json", []byte(strings.TrimSuffix(body, ",")+"}"))
	if refusal != nil {
		return nil, fmt.Errorf("build the probe's request: %w", refusal)
	}
	return call, nil
}

// generate streams an answer, and leaves it after enough chunks unless that is zero.
func (p *prober) generate(fields string, enough int) (*trial, error) {
	call, err := p.newCall(true, fields)
	if err != nil {
		return nil, err
	}
	return p.follow(call, call.Body(wire.Engine{Continuation: *p.proof}), enough)
}

// oneTokenMeter is a meter for trials, whose limits allow for a prefix of one token.
type oneTokenMeter struct{ wire.Meter }

func (oneTokenMeter) CountTokens(string) (int, error) { return 1, nil }

// continued returns the request for some more tokens of an answer that begins
// with delivered.
func (p *prober) continued(delivered string, stream bool, tokens int) (wire.Call, wire.Body, error) {
	call, err := p.newCall(stream, fmt.Sprintf(p.limit, tokens+min(len(delivered), 1)))
	if err != nil {
		return nil, nil, err
	}
	call.Stream().Sent().AddText(delivered)
	assumed := *p.proof
	assumed.Chat, assumed.Completions, assumed.Messages, assumed.OllamaChat, assumed.Count = true, true, true, true, wire.ByTokenizer
	body, err := call.Stream().Continue(wire.Engine{Continuation: assumed}, oneTokenMeter{})
	if err != nil {
		return nil, nil, unproved("the test answer cannot be continued: " + err.Error())
	}
	return call, body, nil
}

// carryOn returns the text that a client would get next.
func (p *prober) carryOn(delivered string) (string, error) {
	call, body, err := p.continued(delivered, true, sampleTokens)
	if err != nil {
		return "", err
	}
	got, err := p.follow(call, body, 0)
	if err != nil {
		return "", err
	}
	return strings.Join(got.chunks, ""), nil
}

// promptTokens is the size of the prompt that continues delivered, or zero.
func (p *prober) promptTokens(delivered string) (int, error) {
	call, body, err := p.continued(delivered, false, 1)
	if err != nil {
		return 0, err
	}
	reply, err := p.client.fetch(p.ctx, http.MethodPost, p.path, body.Bytes())
	usage, _ := call.ReadReply(reply) // only the count matters, and not whether the answer is whole
	return usage.InputTokens, verdict(err)
}

func (p *prober) follow(call wire.Call, body wire.Body, enough int) (*trial, error) {
	response, err := p.client.send(p.ctx, http.MethodPost, p.path, body.Bytes())
	if err != nil {
		return nil, verdict(err)
	}
	defer response.Body.Close()
	stream := call.Stream()
	got := &trial{Answer: stream.Sent()}
	for event, err := range wire.Events(response.Body, stream.Framing()) {
		if err != nil {
			return nil, fmt.Errorf("POST %s: read the stream: %w", p.path, err)
		}
		before, outputs := len(got.Text()), got.Outputs
		_, step := stream.Relay(nil, event)
		if text := got.Text(); len(text) > before {
			got.chunks = append(got.chunks, text[before:])
		}
		if outputs == 0 && step.Output {
			got.first = got.Usage
		}
		if enough > 0 && got.Outputs >= enough {
			return got, nil
		}
		if step.Last || got.Outputs > 8*referenceTokens { // or else it ignores max_tokens
			break
		}
	}
	if err := stream.Err(); err != nil {
		return nil, unproved("a test answer did not come whole: " + err.Error())
	}
	return got, nil
}
