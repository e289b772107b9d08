package engine

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"unicode"

	"github.com/tidwall/gjson"

	"muster/internal/traffic/wire"
)

// A dialect is another protocol's route to the same chat template.
type dialect struct {
	path     string
	protocol wire.Protocol
	// fields formats a greedy request's limit, and event a piece of its answer.
	fields, event string
	// text is where an event holds that piece.
	text string
}

var (
	messagesDialect = dialect{
		"/v1/messages", wire.Messages, `"temperature":0,"max_tokens":%d`,
		`{"type":"content_block_delta","delta":{"text":%s}}`, "delta.text",
	}
	ollamaDialect = dialect{
		"/api/chat", wire.OllamaChat, `"options":{"temperature":0,"num_predict":%d}`,
		`{"message":{"content":%s}}`, "message.content",
	}
)

// proveDialects tries the routes that can share chat's proof. They have no
// field for continue_final_message, so an engine that needs it has none.
func (p *prober) proveDialects(ref *reference) (err error) {
	if p.proof.Flags || p.proof.Count == "" {
		return nil
	}
	if p.proof.Messages, err = p.provesDialect(messagesDialect, ref); err == nil && p.id.Kind.Traits().OllamaAPI {
		p.proof.OllamaChat, err = p.provesDialect(ollamaDialect, ref)
	}
	return err
}

func (p *prober) provesDialect(d dialect, ref *reference) (bool, error) {
	agrees, err := (&dialectTrial{p, d}).agrees(ref)
	// A gateway may turn the path away with any status, and chat must still be served.
	status := statusOf(err)
	if _, refused := errors.AsType[unproved](err); refused || (status != 0 && status != http.StatusTooManyRequests) {
		return false, nil
	}
	return agrees, err
}

type dialectTrial struct {
	chat *prober
	dialect
}

// agrees reports whether the route leaves the turn open by token count, and goes
// on as chat's reference did at a cut where a fresh start would not.
func (t *dialectTrial) agrees(ref *reference) (bool, error) {
	// With a limit this large, the stream's usage is the prompt's growth.
	whole, _, err := t.continued(strings.TrimRightFunc(ref.text(), unicode.IsSpace), 1<<10, wire.ByPrompt)
	if err != nil || !ref.leavesTurnOpen(whole.Usage().OutputTokens) {
		return false, err
	}
	for _, cut := range ref.cuts() {
		if strings.HasPrefix(ref.text(), ref.after(cut)) {
			continue
		}
		got, err := t.carryOn(strings.Join(ref.chunks[:cut], ""))
		want := strings.Join(ref.chunks[cut:], "")
		if err != nil || (got != "" && (strings.HasPrefix(want, got) || strings.HasPrefix(got, want))) {
			return err == nil, err
		}
	}
	return false, nil
}

// CountTokens implements wire.Meter, for a limit that allows for one token.
func (t *dialectTrial) CountTokens(string) (int, error) { return 1, nil }

// Call implements wire.Meter.
func (t *dialectTrial) Call(body wire.Body) ([]byte, error) {
	reply, err := t.chat.client.fetch(t.chat.ctx, http.MethodPost, t.path, body.Bytes())
	if err = verdict(err); err != nil {
		return nil, trialError{err}
	}
	return reply, nil
}

// A trialError keeps the verdict on a request apart from wire's own refusals.
type trialError struct{ error }

func (t *dialectTrial) continued(delivered string, limit int, count wire.CountMethod) (wire.Stream, wire.Body, error) {
	model, _ := json.Marshal(t.chat.id.Model) // a string always encodes
	text, _ := json.Marshal(delivered)
	call, refusal := t.protocol.Read("application/json", fmt.Appendf(nil, `{"model":%s,%s,"stream":true,`+t.fields+`}`, model, probeMessages, limit))
	if refusal != nil {
		return nil, nil, fmt.Errorf("build the probe's request: %w", refusal)
	}
	stream, assumed := call.Stream(), *t.chat.proof
	stream.Relay(nil, wire.Event{Data: fmt.Appendf(nil, t.event, text)})
	assumed.Chat, assumed.Messages, assumed.OllamaChat, assumed.Count = true, true, true, count
	body, err := stream.Continue(wire.Engine{Continuation: assumed}, t)
	if failed, ok := errors.AsType[trialError](err); ok {
		return nil, nil, failed.error
	} else if err != nil {
		return nil, nil, unproved(err.Error())
	}
	return stream, body, nil
}

// carryOn returns the text that a client would get next.
func (t *dialectTrial) carryOn(delivered string) (string, error) {
	stream, body, err := t.continued(delivered, sampleTokens+1, wire.ByTokenizer)
	if err != nil {
		return "", err
	}
	reply, err := t.chat.client.fetch(t.chat.ctx, http.MethodPost, t.path, body.Bytes())
	if err != nil {
		return "", verdict(err)
	}
	var relayed []byte
	for event := range wire.Events(strings.NewReader(string(reply)), stream.Framing()) {
		var step wire.Step
		if relayed, step = stream.Relay(relayed, event); step.Last {
			break
		}
	}
	if stream.Err() != nil {
		return "", nil //nolint:nilerr // an answer that is not whole agrees with nothing
	}
	var text strings.Builder
	for event := range wire.Events(strings.NewReader(string(relayed)), stream.Framing()) {
		text.WriteString(gjson.GetBytes(event.Data, t.text).Str)
	}
	return text.String(), nil
}
