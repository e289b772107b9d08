package route

import (
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"muster/internal/traffic/h1/upstream"
	"muster/internal/traffic/wire"
)

const maxRequestIDBytes = 128

// clientKey finds the key where OpenAI's, Anthropic's and Azure's SDKs put it.
func clientKey(header http.Header) string {
	scheme, token, _ := strings.Cut(first(header, "Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		token = ""
	}
	return cmp.Or(strings.TrimSpace(token), first(header, "X-Api-Key"), first(header, "Api-Key"))
}

// first is Header.Get for a name that is canonical already.
func first(header http.Header, name string) string {
	if values := header[name]; len(values) > 0 {
		return values[0]
	}
	return ""
}

// requestID keeps the client's id if it is fit for a log.
func requestID(header http.Header) string {
	id := first(header, RequestIDHeader)
	if id != "" && len(id) <= maxRequestIDBytes && !strings.ContainsFunc(id, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return id
	}
	var random [16]byte
	binary.LittleEndian.PutUint64(random[:], rand.Uint64())
	binary.LittleEndian.PutUint64(random[8:], rand.Uint64())
	return hex.EncodeToString(random[:])
}

// forwards reports whether a client's header goes on to the engine.
func (b *backend) forwards(name string) bool {
	switch name {
	case "X-Vllm-Priority", "X-Override-Priority":
		return b.allows("priority")
	case "X-Data-Parallel-Rank", // a place inside one replica
		"X-Conversation-Id": // llama.cpp would keep generating for a client that has left
		return false
	case "Authorization", "X-Api-Key", "Api-Key", "Cookie", "Proxy-Authorization", // the client's secrets
		"Connection", "Keep-Alive", "Proxy-Connection", "Te", "Trailer", "Upgrade", "Expect", "Content-Length",
		"Origin",          // Ollama refuses a foreign one
		"Accept-Encoding", // muster must read the answer
		"Content-Type", "Content-Encoding", "Traceparent", RequestIDHeader:
		return false
	}
	if field, ok := strings.CutPrefix(name, "X-Override-"); ok { // SGLang's way to set a body's field
		field = strings.ToLower(strings.ReplaceAll(field, "-", "_"))
		return b.allows(field) && slices.Contains(wire.PrivilegedFields(), field)
	}
	return !strings.HasPrefix(name, "X-Muster-")
}

// appendEngineHeader appends the header lines of a request to one replica.
func (x *exchange) appendEngineHeader(dst []byte, to upstream.Address) []byte {
	for name, values := range x.request.Header {
		if x.backend.forwards(name) {
			for _, value := range values {
				dst = upstream.AppendHeader(dst, name, value)
			}
		}
	}
	// curl labels any body a form, and SGLang refuses that.
	contentType := first(x.request.Header, "Content-Type")
	if !strings.HasPrefix(contentType, "multipart/") {
		contentType = "application/json"
	}
	dst = upstream.AppendHeader(dst, "Content-Type", contentType)
	dst = upstream.AppendHeader(dst, RequestIDHeader, x.record.ID)
	if x.record.Traceparent != "" {
		dst = upstream.AppendHeader(dst, "Traceparent", x.record.Traceparent)
	}
	x.credential = cmp.Or(x.backend.authorization, to.Authorization())
	return x.backend.appendKey(dst, to)
}

func (b *backend) appendKey(dst []byte, to upstream.Address) []byte {
	if value := cmp.Or(b.authorization, to.Authorization()); value != "" {
		return upstream.AppendHeader(dst, "Authorization", value)
	}
	return dst
}

// commit writes the response's head: an engine's headers, then muster's own.
func (x *exchange) commit(status int, fields []upstream.Field) {
	if x.keptAlive() {
		x.record.Status = http.StatusOK
		return
	}
	header := x.client.Header()
	values := make([]string, 0, len(fields)+3) // one allocation for all of them
	set := func(name, value string) {
		values = append(values, value)
		header[name] = values[len(values)-1 : len(values) : len(values)]
	}
	secrets := x.secrets()
	for _, field := range fields {
		switch earlier := header[field.Name]; {
		case strings.HasPrefix(field.Name, "Access-Control-"): // that is the operator's decision
		case field.Name != "Content-Type" && quotesKey(secrets, field.Value):
		case earlier != nil:
			header[field.Name] = append(earlier, field.Value)
		default:
			set(field.Name, field.Value)
		}
	}
	set(RequestIDHeader, x.record.ID)
	if x.record.Replica != "" {
		set(ReplicaHeader, x.record.Replica)
		set(WaitHeader, strconv.FormatInt(x.record.Wait.Milliseconds(), 10))
	}
	x.record.Status = status
	x.client.WriteHeader(status)
}

// committed reports whether an answer has begun. Keep-alives are none; see keptAlive.
func (x *exchange) committed() bool { return x.record.Status != 0 }

// crossOrigin applies the CORS option, and reports whether it has answered.
func (x *exchange) crossOrigin() (answered bool) {
	request, allowed := x.request, x.router.options.CORS
	origin := first(request.Header, "Origin")
	if origin == "" {
		return false
	}
	header := x.client.Header()
	header.Set("Vary", "Origin")
	preflight := request.Method == http.MethodOptions
	if !slices.ContainsFunc(allowed, func(o string) bool { return o == "*" || strings.EqualFold(strings.TrimSuffix(o, "/"), origin) }) {
		// A page may post a form to any address without asking first. It must ask to post JSON.
		unasked := request.Method == http.MethodPost && !strings.HasPrefix(first(request.Header, "Content-Type"), "application/json")
		if answered = x.route.Endpoint != nil && (preflight || unasked); answered {
			x.refuse(wire.Errorf(http.StatusForbidden, "origin_not_allowed", "pages from %.100q may not call this router; the operator can allow them with --cors", origin))
		}
		return answered
	}
	header.Set("Access-Control-Allow-Origin", origin)
	if !preflight {
		header.Set("Access-Control-Expose-Headers", strings.Join([]string{ReplicaHeader, WaitHeader, RequestIDHeader, "Retry-After"}, ", "))
		return false
	}
	header.Set("Access-Control-Allow-Methods", "GET, POST, DELETE")
	header.Set("Access-Control-Allow-Headers", first(request.Header, "Access-Control-Request-Headers"))
	header.Set("Access-Control-Max-Age", "600")
	x.commit(http.StatusNoContent, nil)
	return true
}
