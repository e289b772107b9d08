package wire

import (
	"bytes"
	"cmp"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"
)

const maxMessageBytes = 1024

// statusOfType reads the error events that carry no number, as in Anthropic's protocol.
var statusOfType = map[string]int{
	"invalid_request_error": 400, "BadRequestError": 400, "BadRequest": 400, OverflowCode: 400,
	"request_too_large": 413, "rate_limit_error": 429, "overloaded_error": 503,
	"waited_too_long": 503, "no_replica": 503, "no_kv_memory": 503, // muster's own, after keep-alives
}

// Error is a failure to tell a client about, or one that an engine reported.
type Error struct {
	// Status is the HTTP status. It is zero for an error event that names none.
	Status int
	// Code is a stable word for programs, such as "model_not_found".
	Code string
	// Param names the request's field at fault, if there is one.
	Param   string
	Message string
	// Body is the engine's own JSON, if the engine reported the error.
	Body []byte
}

func (e *Error) Error() string { return e.Message }

// Errorf makes one of muster's own.
func Errorf(status int, code, format string, a ...any) *Error {
	return &Error{Status: status, Code: code, Message: fmt.Sprintf(format, a...)}
}

// ReadError reads an error body or event in any engine's shape. With a zero
// status it takes the one that the body names.
func ReadError(status int, body []byte) *Error {
	e := &Error{Status: status, Message: string(body[:min(len(body), maxMessageBytes)])}
	if s := (scanner{src: body}); s.span().present() && s.end() == nil {
		e.Body = bytes.Clone(body)
		e.readFields(gjson.ParseBytes(body))
	}
	e.Message = strings.TrimSpace(strings.ToValidUTF8(e.Message[:min(len(e.Message), maxMessageBytes)], ""))
	e.Message = cmp.Or(e.Message, "the engine gave no reason")
	return e
}

func (e *Error) readFields(root gjson.Result) {
	fields, inner := root, root.Get("error")
	if inner.IsObject() {
		fields = inner
	}
	e.Message = cmp.Or(fields.Get("message").Str, inner.Str, root.Get("detail").Str, e.Message)
	e.Code = cmp.Or(fields.Get("code").Str, fields.Get("type").Str, root.Get("error_type").Str)
	if code := int(fields.Get("code").Int()); e.Status == 0 && code >= 400 && code < 600 {
		e.Status = code
	}
	// TGI labels every error event 422, overload included, so only its words tell.
	if e.Status == 0 && fields.Get("http_status_code").Exists() {
		switch {
		case strings.Contains(e.Message, "overloaded"):
			e.Status = 429
		case strings.Contains(e.Message, "validation error"):
			e.Status = 422
		}
	}
	if e.Status == 0 {
		e.Status = cmp.Or(statusOfType[fields.Get("type").Str], statusOfType[e.Code])
	}
	// On Messages, vLLM chokes on its own error event, and quotes the end of it.
	if _, overflow := e.Overflow(); e.Status == 0 && (overflow || strings.Contains(e.Message, "'code': 400}}")) {
		e.Status = 400
	}
}
