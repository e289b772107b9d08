package route

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"muster/internal/traffic/wire"
)

const modelsPath = "/v1/models"

// A route is one exact method and path. Whatever is not in the table never
// reaches an engine, which keeps the engines' own admin routes out of reach.
type route struct {
	method string
	// protocol reads the route's requests and shapes its errors.
	protocol wire.Protocol
	// local answers in the router. Without it the request goes to a replica.
	local func(*exchange)
	// serve, if set, takes a request that has been read, and calls run itself.
	serve func(*exchange)
	// optional is set if not every engine serves it.
	optional bool
	// bare is the path that the client gave, if that lacks the route's /v1.
	bare string
}

var routes = map[string]route{
	"/v1/chat/completions": {method: http.MethodPost, protocol: wire.Chat},
	"/v1/completions":      {method: http.MethodPost, protocol: wire.Completions},
	"/v1/embeddings":       {method: http.MethodPost, protocol: wire.Embeddings},
	modelsPath:             {method: http.MethodGet, protocol: wire.Chat, local: (*exchange).listModels},
	modelsPath + "/{id}":   {method: http.MethodGet, protocol: wire.Chat, local: (*exchange).showModel},
	"/v1/health":           {method: http.MethodGet, protocol: wire.Chat, local: (*exchange).health},
	"/health":              {method: http.MethodGet, protocol: wire.Chat, local: (*exchange).health},

	responsesPath:  {method: http.MethodPost, protocol: wire.Responses, serve: (*exchange).respond},
	responsePath:   {method: http.MethodGet, protocol: wire.Responses, local: (*exchange).showResponse}, // and DELETE
	inputItemsPath: {method: http.MethodGet, protocol: wire.Responses, local: (*exchange).listInputItems},

	"/v1/messages":              {method: http.MethodPost, protocol: wire.Messages},
	"/v1/messages/count_tokens": {method: http.MethodPost, protocol: wire.CountTokens},
	"/v1/audio/transcriptions":  optionalPost(wire.Audio),
	"/v1/audio/translations":    optionalPost(wire.Audio),
	"/v1/rerank":                optionalPost(wire.Scoring),
	"/v2/rerank":                optionalPost(wire.Scoring),
	"/rerank":                   optionalPost(wire.Scoring),
	"/v1/score":                 optionalPost(wire.Scoring),
	"/score":                    optionalPost(wire.Scoring),
	"/v1/reranking":             optionalPost(wire.Scoring),
	"/classify":                 optionalPost(wire.Pooling),
	"/pooling":                  optionalPost(wire.Pooling),
	"/embedding":                optionalPost(wire.Pooling),
	"/infill":                   optionalPost(wire.Llama),
	"/completion":               optionalPost(wire.Llama),
	"/apply-template":           optionalPost(wire.Tokenize),
	"/tokenize":                 optionalPost(wire.Tokenize),
	"/detokenize":               optionalPost(wire.Tokenize),

	"/api/chat":       optionalPost(wire.OllamaChat),
	"/api/generate":   optionalPost(wire.OllamaGenerate),
	"/api/embed":      optionalPost(wire.OllamaEmbed),
	"/api/embeddings": optionalPost(wire.OllamaEmbed),
	"/api/show":       optionalPost(wire.OllamaShow),
	ollamaTagsPath:    {method: http.MethodGet, protocol: wire.OllamaShow, local: (*exchange).listOllama},
	"/api/ps":         {method: http.MethodGet, protocol: wire.OllamaShow, local: (*exchange).listOllama},
	"/api/version":    {method: http.MethodGet, protocol: wire.OllamaShow, local: (*exchange).listOllama},
	// Ollama's command line asks for the root before anything else.
	"/": {method: http.MethodGet, protocol: wire.OllamaShow, local: (*exchange).health},
}

// llamasOwn lists the paths without /v1 that llama.cpp answers in a format of its own.
var llamasOwn = map[string]wire.Protocol{"/completions": wire.Llama, "/embeddings": wire.Pooling}

func findRoute(req *http.Request) (route, bool) {
	path := req.URL.Path
	if strings.HasPrefix(path, modelsPath+"/") {
		path = modelsPath + "/{id}"
	}
	if route, known := routes[path]; known {
		return route, true
	}
	return responseRoute(req)
}

// suitEngine reads the call again where the pool's engine calls for that. A client
// that left /v1 out gets what llama.cpp would have given it, and SGLang is not
// asked on its Ollama routes.
func (x *exchange) suitEngine() (refusal *wire.Error) {
	own, ollamas := llamasOwn[x.route.bare], strings.HasPrefix(x.record.Route, "/api/")
	if own == nil && !ollamas {
		return nil
	}
	switch id, _ := x.backend.Pool.Identity(); {
	case id.Kind.Traits().BareRoutes && own != nil:
		x.route.protocol, x.record.Route = own, x.route.bare
		x.call, refusal = own.Read("", x.body.bytes)
	case id.Kind.Traits().ImitatesOllama:
		if over, path := wire.OverOpenAI(x.call); over != nil {
			x.call, x.translatable, x.overPath = over, over, path
		}
	}
	return refusal
}

// ServeHTTP answers one request. Serve adds the limits on headers and slow senders.
func (r *Router) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	path := req.URL.Path
	route, known := findRoute(req)
	if !known {
		req.URL.Path = "/v1" + path
		route, known = findRoute(req)
		route.bare = path
	}
	x := r.newExchange(w, req, route)
	switch answered := x.crossOrigin(); {
	case answered:
	case !known:
		x.route.protocol = likelyProtocol(path)
		x.refuse(failure(http.StatusNotFound, "unknown_route", "muster does not serve %.100q; it serves %s", path, routeList()))
	case req.URL.Path == responsesPath && strings.EqualFold(first(req.Header, "Upgrade"), "websocket"):
		// On this status alone, Codex falls back at once.
		x.refuse(failure(http.StatusUpgradeRequired, "no_websocket", "muster serves Responses over HTTP only; POST to %s", path))
	case req.Method != route.method && (req.Method != http.MethodHead || route.method != http.MethodGet):
		w.Header().Set("Allow", route.method)
		x.refuse(failure(http.StatusMethodNotAllowed, "wrong_method", "%s takes %s, not %.20s", path, route.method, req.Method))
	case route.local != nil:
		route.local(x)
	default:
		x.infer()
	}
}

func routeList() string {
	paths := slices.Sorted(maps.Keys(routes))
	for i, path := range paths {
		paths[i] = routes[path].method + " " + path
		if path == responsePath {
			paths[i] += ", DELETE " + path
		}
	}
	return strings.Join(paths, ", ")
}

func failure(status int, code, format string, a ...any) *wire.Error {
	return &wire.Error{Status: status, Code: code, Message: fmt.Sprintf(format, a...)}
}

// health needs no key. It passes while the router could answer some request.
func (x *exchange) health() {
	serving := slices.ContainsFunc(x.router.allBackends(), (*backend).takesRequests)
	switch full := x.router.full(); {
	case x.router.stopping.Load():
		x.refuse(stopping())
	case !serving:
		x.refuse(noReplica())
	case full != nil:
		x.refuse(full)
	default:
		x.sendJSON(http.StatusOK, []byte(`{"status":"ok"}`))
	}
}

func stopping() *wire.Error {
	return failure(http.StatusServiceUnavailable, "stopping", "%v", errStopping)
}

func noReplica() *wire.Error {
	return failure(http.StatusServiceUnavailable, "no_replica", "no replica is serving; `muster status` says why")
}
