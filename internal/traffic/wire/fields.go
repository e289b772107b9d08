package wire

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
)

// privileged lists the body fields that reach past one request, and that change
// its answer too: they run code, load files or open connections.
var privileged = []string{
	"chat_template", "logits_processors", "kv_transfer_params", "ec_transfer_params", "vllm_xargs", // vLLM
	"custom_logit_processor", "lora_path", "bootstrap_host", "bootstrap_port", "bootstrap_room", "disagg_prefill_dp_rank", // SGLang
	"lora",               // llama.cpp
	"_debug_render_only", // Ollama
}

// needless lists those without which the answer is the same: they jump the
// engine's queue, name its requests or unload its model.
var needless = []string{"priority", "rid", "keep_alive"}

// placing lists the fields that pick a place inside one replica, which means
// nothing when any replica may serve.
var placing = []string{"id_slot", "slot_id", "data_parallel_rank", "routed_dp_rank"}

// PrivilegedFields lists the body fields that reach an engine only if its pool
// allows them.
func PrivilegedFields() []string {
	return slices.Concat(privileged, needless, ollamaReloading, []string{"template", "request_id"})
}

// pinning maps the fields that tie a client to one replica to the stateless way.
var pinning = map[string]string{
	"session_params": "send the whole conversation with each request; muster routes it to a replica that has it cached",
	"background":     "keep the connection open, with \"stream\": true for a long answer",
}

// Screen returns the request's fields that an engine must not get, or the first
// that is neither allowed nor can be left out.
func (r *Request) Screen(allowed func(field string) bool) (drop []string, refused string) {
	for _, name := range r.Privileged {
		switch {
		case allowed(name) && !slices.Contains(placing, name):
		case r.verbatim, name == "template", slices.Contains(privileged, name), name == "keep_alive" && r.unloads:
			return nil, name
		default:
			drop = append(drop, name)
		}
	}
	return drop, ""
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
	r.noteSession(name, value)
	if instead, pins := pinning[name]; pins {
		return invalid("pins_replica", name, "%s would tie you to one replica, and any replica may serve you: leave it out, and %s", name, instead)
	}
	if slices.Contains(privileged, name) || slices.Contains(needless, name) && (name != "priority" || string(value) != "0") ||
		slices.Contains(placing, name) && string(value) != "-1" {
		r.notePrivileged(name)
	}
	return nil
}

func (r *Request) notePrivileged(name string) {
	if !slices.Contains(r.Privileged, name) {
		r.Privileged = append(r.Privileged, name)
	}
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
	s := scanner{src: body, notesLong: len(body) > 16*longString}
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
	e.closer, e.marked, e.long = s.at-1, s.marked, s.long
	if err := s.end(); err != nil {
		return e, invalid("invalid_json", "", "the request body is not a JSON object that muster can read: %v", err)
	}
	if start > 0 {
		e.replace(span{0, start}, nil)
	}
	e.edits = slices.Clip(e.edits) // so that each copy of the editor appends to its own
	return e, nil
}
