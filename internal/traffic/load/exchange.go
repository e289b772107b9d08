package load

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"muster/internal/base/printable"
	"muster/internal/base/secret"
	"muster/internal/base/slo"
	"muster/internal/traffic/wire"
)

const (
	maxErrorBytes = 64 << 10
	maxBodyBytes  = 64 << 20
)

// exchange builds a Result while its response arrives.
type exchange struct {
	Result
	firstToken func(Result)
	keepText   bool
	path       string
	request    []byte

	answer    wire.Answer
	lastToken time.Duration
}

// read follows the response. It returns only errors of the connection.
func (x *exchange) read(response *http.Response) error {
	x.answer.KeepText = x.keepText
	switch {
	case response.StatusCode != http.StatusOK:
		body, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBytes)) // the status already tells
		x.failWith(wire.ReadError(response.StatusCode, body))
		return nil
	case strings.HasPrefix(response.Header.Get("Content-Type"), "application/json"):
		return x.readBody(response.Body)
	default:
		return x.readStream(response.Body, asChat(response))
	}
}

func (x *exchange) readStream(body io.Reader, asChat func(wire.Event) wire.Event) error {
	for event, err := range wire.Events(body, wire.SSE) {
		if err != nil {
			if x.answer.Done {
				break
			}
			return err
		}
		if name, ok := bytes.CutPrefix(event.Comment(), []byte("muster continued on ")); ok {
			x.ContinuedOn, x.Resumed = append(x.ContinuedOn, string(name)), 0
		}
		if x.answer.Read(asChat(event)) {
			x.token()
		}
	}
	x.judge()
	return nil
}

func (x *exchange) token() {
	now := time.Since(x.Planned)
	if x.answer.Outputs > 1 {
		x.LongestGap = max(x.LongestGap, now-x.lastToken)
	} else {
		x.TTFT = now
		x.firstToken(x.Result)
	}
	if len(x.ContinuedOn) > 0 && x.Resumed == 0 {
		x.Resumed = now
	}
	x.lastToken = now
}

// readBody reads an answer that came in one piece: embeddings, or text from a
// server that does not stream.
func (x *exchange) readBody(body io.Reader) error {
	data, err := io.ReadAll(io.LimitReader(body, maxBodyBytes))
	if err != nil {
		return err
	}
	x.answer.ReadBody(data)
	if gjson.GetBytes(data, "data.0.embedding").Exists() && gjson.ValidBytes(data) {
		x.Outcome = slo.Whole
		return nil
	}
	x.judge()
	return nil
}

func (x *exchange) judge() {
	switch err := x.answer.Err().(type) { //nolint:errorlint // Answer does not wrap its errors
	case nil:
		x.Outcome = slo.Whole
	case *wire.Error:
		x.failWith(err)
	default:
		x.fail(slo.Cut, "", err.Error())
	}
}

func (x *exchange) failWith(err *wire.Error) {
	outcome, message := slo.Failed, err.Message
	if x.answer.Outputs == 0 && (err.Status == http.StatusTooManyRequests || err.Status == http.StatusServiceUnavailable) {
		outcome = slo.Refused
	}
	if x.Status != http.StatusOK {
		message = fmt.Sprintf("HTTP %d: %s", x.Status, message)
	}
	x.fail(outcome, "", message)
}

func (x *exchange) fail(outcome slo.Outcome, fault Fault, message string) {
	x.Outcome, x.Fault, x.Error = outcome, fault, printable.Line(secret.MaskText(message))
}

func (x *exchange) finish() Result {
	x.E2E = time.Since(x.Planned)
	usage := x.answer.Usage
	x.Counted, x.CachedTokens = usage.InputTokens > 0, usage.CachedTokens
	x.InputTokens = cmp.Or(usage.InputTokens, x.InputTokens)
	if x.OutputTokens = usage.OutputTokens; x.OutputTokens == 0 && x.answer.FinishReason == "length" {
		x.OutputTokens = int(cmp.Or(gjson.GetBytes(x.request, "max_completion_tokens").Int(), gjson.GetBytes(x.request, "max_tokens").Int()))
	}
	if x.lastToken == 0 {
		x.TTFT = x.E2E
	} else if x.OutputTokens > 1 {
		x.TPOT = (x.lastToken - x.TTFT) / time.Duration(x.OutputTokens-1)
	}
	if x.Kinds = x.answer.Kinds; x.Outcome == slo.Failed && x.Status == http.StatusOK {
		x.Kinds |= kindsAsked(x.path, x.request)
	}
	if x.keepText {
		x.Text = x.answer.Text()
	}
	return x.Result
}

// kindsAsked is for what a router holds back, which a client never sees of a lost answer.
func kindsAsked(path string, body []byte) (kinds wire.Kinds) {
	endpoint, known := wire.Endpoints[path]
	if !known {
		return 0
	}
	call, refusal := endpoint.Read("application/json", body)
	if refusal != nil || call.Stream() == nil {
		return 0
	}
	if call.Request().Tools {
		kinds = wire.ToolCalls
	}
	return kinds | call.Stream().Sent().Kinds
}
