package engine

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"

	"muster/internal/traffic/wire"
)

// longTrial bounds an answer that must get past its reasoning.
const longTrial = 1024

// A question is a chat request: its prompt, its other members, and its limit.
type question struct {
	prompt, fields string
	limit          int
}

// A recording is an uninterrupted answer, which can be cut after any of its events.
type recording struct {
	question
	wire.Answer
	events []wire.Event
	// thinking, saying and calling list the cuts that follow an event of that part.
	thinking, saying, calling []int
}

// join puts the members of a JSON object together.
func join(members ...string) string {
	var set []string
	for _, member := range members {
		if member != "" {
			set = append(set, member)
		}
	}
	return strings.Join(set, ",")
}

func (p *prober) callFor(q question) (wire.Call, error) {
	if p.id.ContextLength > 0 {
		q.limit = max(min(q.limit, p.id.ContextLength/2), 1)
	}
	asker := p.on(probeRoute{path: wire.ChatPath, prompt: fmt.Sprintf(`"messages":[{"role":"user","content":%s}]`, quoted(q.prompt))})
	return asker.newCall(true, join(q.fields, fmt.Sprintf(chatRoute.limit, q.limit)))
}

// read hands each event of a streamed chat answer to take, until that returns false.
func (p *prober) read(body wire.Body, take func(wire.Event) bool) error {
	response, err := p.client.send(p.ctx, http.MethodPost, wire.ChatPath, body.Bytes())
	if err != nil {
		return verdict(err)
	}
	defer response.Body.Close()
	events, wanted := 0, true
	for event, err := range wire.Events(response.Body, wire.SSE) {
		if err != nil {
			return fmt.Errorf("POST %s: read the stream: %w", wire.ChatPath, err)
		}
		wanted = wanted && take(event)
		if events++; !wanted && !p.quirks().hangsIfLeft || events > 4*longTrial { // or else it ignores max_tokens
			break
		}
	}
	return nil
}

// record asks q as the router would under proof, with the first of the options
// that the engine does not refuse. It leaves the answer once it has enough.
func (p *prober) record(proof wire.Continuation, q question, options []string, enough func(*recording) bool) (r *recording, err error) {
	for _, option := range options {
		r = &recording{question: question{q.prompt, join(q.fields, option), q.limit}, Answer: wire.Answer{KeepText: true}}
		var call wire.Call
		if call, err = p.callFor(r.question); err != nil {
			return nil, err
		}
		err = p.read(call.Body(wire.Engine{Continuation: proof}), func(event wire.Event) bool {
			r.add(event)
			return !r.Done && !enough(r)
		})
		if failure, failed := errors.AsType[*wire.Error](r.Err()); failed && err == nil {
			err = unproved(failure.Message)
		}
		if !isUnproved(err) {
			break
		}
	}
	return r, err
}

func (r *recording) add(event wire.Event) {
	if len(event.Data) == 0 {
		return
	}
	for kept := range wire.Events(strings.NewReader("data: "+string(bytes.ReplaceAll(event.Data, []byte("\n"), nil))+"\n\n"), wire.SSE) {
		r.events = append(r.events, kept) // The reader's buffer is this event's alone.
	}
	reasoning, text := len(r.Reasoning()), len(r.Text())
	switch output := r.Read(event); {
	case r.FinishReason != "" || !output:
	case gjson.GetBytes(event.Data, "choices.0.delta.tool_calls.0").Exists():
		r.calling = append(r.calling, len(r.events))
	case len(r.Text()) > text && strings.TrimSpace(r.Text()) != "":
		r.saying = append(r.saying, len(r.events))
	case len(r.Reasoning()) > reasoning:
		r.thinking = append(r.thinking, len(r.events))
	}
}

// A resumed answer is what a client has after a cut and its continuation.
type resumed struct {
	*wire.Answer
	// outputs is how many events with output it had at the cut, and body is the request that went on.
	outputs int
	body    wire.Body
}

// resume cuts r after some events, and goes on as the router would under proof:
// to the end, or for sample events with output unless that is zero.
func (p *prober) resume(proof wire.Continuation, r *recording, cut, sample int) (resumed, error) {
	call, err := p.callFor(r.question)
	if err != nil {
		return resumed{}, err
	}
	engine := wire.Engine{Continuation: proof}
	call.Body(engine)
	stream := call.Stream()
	for _, event := range r.events[:cut] {
		stream.Relay(nil, event)
	}
	got := resumed{Answer: stream.Sent(), outputs: stream.Sent().Outputs}
	sampled := func() bool { return sample > 0 && got.Outputs >= got.outputs+sample }
	for err = wire.ErrNextLeg; errors.Is(err, wire.ErrNextLeg); err = stream.Err() {
		meter := &trialMeter{prober: p}
		if got.body, err = stream.Continue(engine, meter); err != nil {
			return got, cmp.Or(meter.err, error(unproved(err.Error())))
		} else if got.body == nil {
			return got, nil
		}
		err = p.read(got.body, func(event wire.Event) bool {
			_, step := stream.Relay(nil, event)
			return !step.Last && !sampled()
		})
		if err != nil || sampled() {
			return got, err
		}
	}
	if err != nil {
		return got, unproved("a continued test answer did not come whole: " + err.Error())
	}
	return got, nil
}

// sizeOf is how many tokens the engine makes of a chat request's prompt, or zero.
func (p *prober) sizeOf(body wire.Body) (int, error) {
	request, _ := sjson.DeleteBytes(body.Bytes(), "stream_options") // The paths are plain names.
	request, _ = sjson.SetBytes(request, "stream", false)
	request, _ = sjson.SetBytes(request, "max_tokens", 1)
	reply, err := p.client.fetch(p.ctx, http.MethodPost, wire.ChatPath, request)
	return int(gjson.GetBytes(reply, "usage.prompt_tokens").Int()), verdict(err)
}

// A trialMeter keeps its failure, which may say nothing about continuing.
type trialMeter struct {
	*prober
	err error
}

func (m *trialMeter) CountTokens(text string) (tokens int, err error) {
	tokens, err = m.client.CountTokens(m.ctx, text)
	m.err = cmp.Or(m.err, verdict(err))
	return tokens, err
}

func (m *trialMeter) Call(body wire.Body) ([]byte, error) { return m.Post(wire.ChatPath, body) }

func (m *trialMeter) Post(path string, body wire.Body) ([]byte, error) {
	reply, err := m.client.fetch(m.ctx, http.MethodPost, path, body.Bytes())
	m.err = cmp.Or(m.err, verdict(err))
	return reply, err
}

func isUnproved(err error) bool {
	_, is := errors.AsType[unproved](err)
	return is
}
