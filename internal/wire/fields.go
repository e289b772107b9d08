package wire

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
)

// privileged lists the body fields that reach past one request: they run code,
// load files, open connections or jump the engine's queue.
var privileged = []string{
	"chat_template", "priority", "logits_processors", "kv_transfer_params", "ec_transfer_params", "vllm_xargs", // vLLM
	"custom_logit_processor", "lora_path", "rid", "bootstrap_host", "bootstrap_port", "bootstrap_room", "disagg_prefill_dp_rank", // SGLang
	"lora",                             // llama.cpp
	"keep_alive", "_debug_render_only", // Ollama
}

// PrivilegedFields lists the body fields that are refused unless a pool allows
// them.
func PrivilegedFields() []string { return slices.Concat(privileged, ollamaPrivileged) }

const resendHistory = "send the whole conversation with each request; muster routes it to a replica that has it cached"

// pinning maps the fields that tie a client to one replica to the stateless way.
var pinning = map[string]string{
	"session_params":     resendHistory,
	"id_slot":            resendHistory,
	"slot_id":            resendHistory,
	"data_parallel_rank": "let the engine pick the rank",
	"routed_dp_rank":     "let the engine pick the rank",
	"background":         "keep the connection open, with \"stream\": true for a long answer",
}

// ConversationHeader makes llama.cpp keep generating for a client that has left.
const ConversationHeader = "X-Conversation-Id"

// Pinned returns the refusal of a field or header that would tie a client to
// one replica.
func Pinned(name string) *Error {
	instead, ok := pinning[name]
	if !ok {
		instead = resendHistory
	}
	return invalid("pins_replica", name, "%s would tie you to one replica, and any replica may serve you: leave it out, and %s", name, instead)
}

func invalid(code, param, format string, a ...any) *Error {
	return &Error{Status: http.StatusBadRequest, Code: code, Param: param, Message: fmt.Sprintf(format, a...)}
}

// screen refuses a top-level field that pins, and notes one that is privileged.
// A field at its default does neither.
func (r *Request) screen(name string, value []byte) *Error {
	if !isSet(value) {
		return nil
	}
	if _, pins := pinning[name]; pins && string(value) != "-1" {
		return Pinned(name)
	}
	if slices.Contains(privileged, name) && !slices.Contains(r.Privileged, name) && (name != "priority" || string(value) != "0") {
		r.Privileged = append(r.Privileged, name)
	}
	return nil
}

// fieldName returns a key as the most lenient engine reads it: unescaped and,
// since Ollama ignores case, folded.
func fieldName(key []byte) string {
	for _, c := range key {
		if c == '\\' || c >= 0x80 || ('A' <= c && c <= 'Z') {
			return strings.ToLower(strings.ToUpper(unescape(key)))
		}
	}
	return string(key)
}

// readObject calls visit with the name and the value's place of each member of
// a request body, and returns an editor for it.
func readObject(body []byte, visit func(name string, value span) *Error) (editor, *Error) {
	s := scanner{src: body}
	if len(body) >= 3 && string(body[:3]) == "\xef\xbb\xbf" {
		s.at = 3 // a file saved with a byte order mark
	}
	start := s.at
	if s.peek() != '{' {
		s.fail("an object")
	}
	e := editor{src: body, empty: true}
	for ok := s.enter('{'); ok && s.more('}'); {
		key, value := s.key(), s.span()
		if s.err != nil {
			break
		}
		e.empty = false
		if err := visit(fieldName(key), value); err != nil {
			return e, err
		}
	}
	e.closer = s.at - 1
	if err := s.end(); err != nil {
		return e, invalid("invalid_json", "", "the request body is not a JSON object that muster can read: %v", err)
	}
	if start > 0 {
		e.replace(span{0, start}, nil)
	}
	e.edits = slices.Clip(e.edits) // so that each copy of the editor appends to its own
	return e, nil
}
