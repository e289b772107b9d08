package wire

import (
	"bufio"
	"bytes"
	"mime"
	"net/textproto"
	"strings"

	"github.com/tidwall/gjson"
)

// Audio is the upload of a transcription or a translation.
var Audio Protocol = audio{}

const (
	maxFormParts       = 256
	maxPartHeaderBytes = 8 << 10
	maxFormValueBytes  = 1 << 10
)

type audio struct{}

type audioCall struct {
	request Request
	body    []byte
	// fields holds the places of model and stream.
	fields   map[string]span
	follower audioStream
}

func (audio) Read(contentType string, body []byte) (Call, *Error) {
	_, params, err := mime.ParseMediaType(contentType)
	if err != nil || !strings.HasPrefix(contentType, "multipart/form-data") || params["boundary"] == "" {
		return nil, invalid("invalid_form", "", "this route takes multipart/form-data, as `curl -F model=NAME -F file=@sound.wav` sends it")
	}
	c := &audioCall{request: Request{verbatim: true}, body: body, fields: map[string]span{}}
	c.follower.dialect = unspoken{why: "it is a transcript"}
	if refusal := readForm(body, params["boundary"], c.note); refusal != nil {
		return nil, refusal
	}
	c.request.Model = string(c.fields["model"].of(body))
	stream := string(c.fields["stream"].of(body))
	c.request.Stream = strings.EqualFold(stream, "true") || stream == "1"
	return c, nil
}

func (c *audioCall) note(name string, at span) *Error {
	switch {
	case name != "model" && name != "stream":
		return c.request.screen(name, at.of(c.body))
	case c.fields[name].present():
		return duplicate(name)
	case at.to-at.from > maxFormValueBytes:
		return invalid("invalid_form", name, "the form's %s is longer than %d bytes", name, maxFormValueBytes)
	}
	c.fields[name] = at
	return nil
}

// readForm calls visit with the name and the value's place of each part. Unlike
// mime/multipart it copies no file, and tells where a value is so that it can be edited.
func readForm(body []byte, boundary string, visit func(name string, value span) *Error) *Error {
	broken := func(why string) *Error {
		return invalid("invalid_form", "", "the request body is not a form that muster can read: %s", why)
	}
	delimiter := []byte("\r\n--" + boundary)
	at := bytes.Index(body, delimiter[2:])
	if at < 0 {
		return broken("it lacks the boundary that Content-Type names")
	}
	at += len(delimiter) - 2
	for range maxFormParts {
		if bytes.HasPrefix(body[at:], []byte("--")) {
			return nil
		}
		length := bytes.Index(body[at:], delimiter)
		if length < 0 {
			return broken("it ends before its last boundary")
		}
		head := bytes.Index(body[at:at+min(length, maxPartHeaderBytes)], []byte("\r\n\r\n")) + 4
		name := partName(body[at : at+head])
		if head < 4 || name == "" {
			return broken("a part has no Content-Disposition with a name")
		}
		if err := visit(name, span{at + head, at + length}); err != nil {
			return err
		}
		at += length + len(delimiter)
	}
	return broken("it has too many parts")
}

func partName(head []byte) string {
	header, _ := textproto.NewReader(bufio.NewReader(bytes.NewReader(bytes.TrimLeft(head, jsonSpace)))).ReadMIMEHeader() // a bad one has no name
	// The file's name comes last, and clients quote it in ways that mime refuses.
	disposition := header.Get("Content-Disposition")
	for _, text := range []string{disposition, strings.SplitN(disposition, "; filename", 2)[0]} {
		if _, params, err := mime.ParseMediaType(text); err == nil {
			return params["name"]
		}
	}
	return ""
}

func (audio) AppendError(dst []byte, e *Error) []byte { return Chat.AppendError(dst, e) }

func (c *audioCall) Request() *Request { return &c.request }

func (c *audioCall) Body(engine Engine) Body {
	c.follower.answer = Answer{}
	if at := c.fields["model"]; engine.Model != "" && at.present() {
		return Body{c.body[:at.from], []byte(engine.Model), c.body[at.to:]}
	}
	return Body{c.body}
}

// ReadReply takes any body, since a transcript may be plain text or subtitles.
func (c *audioCall) ReadReply(body []byte) (Usage, error) {
	if reply, _ := readJSON(body); reply.Get("error").IsObject() {
		return Usage{}, ReadError(0, body)
	}
	return messagesUsage(gjson.GetBytes(body, "usage")), nil
}

// Stream is nil unless the client asked, because Ollama labels a plain reply as a stream.
func (c *audioCall) Stream() Stream {
	if !c.request.Stream {
		return nil
	}
	return &c.follower
}

// An audioStream relays a transcription in OpenAI's events, or in chat chunks
// as vLLM sends it. It is never continued.
type audioStream struct{ transcript }

func (s *audioStream) Relay(dst []byte, event Event) ([]byte, Step) {
	a := &s.answer
	output := a.Read(event)
	if a.failure != nil || (a.Done && !a.Whole()) {
		return dst, Step{Last: true}
	}
	switch kind := gjson.GetBytes(event.Data, "type").Str; {
	case kind == "transcript.text.delta":
		output = true
		a.Outputs++
	case kind == "transcript.text.done", len(event.Data) == 0 && gjson.ValidBytes(event.Raw) && gjson.GetBytes(event.Raw, "text").Exists():
		// The second is an engine that ignores stream.
		a.track(&choice{finish: []byte("stop")})
		a.Usage = messagesUsage(gjson.GetBytes(event.Data, "usage"))
	}
	return append(dst, event.Raw...), Step{Output: output, Last: a.Done}
}

func (s *audioStream) AppendEnd(dst []byte, _ bool) []byte { return dst }

func (s *audioStream) AppendError(dst []byte, e *Error) []byte {
	return appendData(dst, Chat.AppendError(nil, e))
}
