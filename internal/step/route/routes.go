package route

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	"muster/internal/step/route/responses"
	"muster/internal/traffic/wire"
)

const modelsPath = "/v1/models"

// A route is one exact method and path. Whatever is not in the table never
// reaches an engine.
type route struct {
	method string
	// Endpoint reads the route's requests and shapes its errors.
	*wire.Endpoint
	// local answers in the router. Without it the request goes to a replica.
	local func(*exchange)
	// bare is the path that the client gave, if that lacks the route's /v1.
	bare string
}

var routes = func() map[string]route {
	table := map[string]route{}
	for path, local := range map[string]func(*exchange){
		modelsPath:           (*exchange).listModels,
		modelsPath + "/{id}": (*exchange).showModel,
		"/v1/health":         (*exchange).health,
		"/health":            (*exchange).health,
		"/":                  (*exchange).health,          // Ollama's command line asks for it before anything else
		responses.Path:       (*exchange).answerFromStore, // and DELETE
		responses.InputPath:  (*exchange).answerFromStore,
		ollamaTagsPath:       (*exchange).listOllama,
		"/api/ps":            (*exchange).listOllama,
		"/api/version":       (*exchange).listOllama,
	} {
		table[path] = route{method: http.MethodGet, Endpoint: wire.Likely(path), local: local}
	}
	for path, endpoint := range wire.Endpoints {
		table[path] = route{method: http.MethodPost, Endpoint: endpoint}
	}
	return table
}()

func findRoute(req *http.Request) (route, bool) {
	path := req.URL.Path
	if strings.HasPrefix(path, modelsPath+"/") {
		path = modelsPath + "/{id}"
	} else if pattern, _ := responses.Match(path); pattern != "" {
		path = pattern
	}
	r, known := routes[path]
	if path == responses.Path && req.Method == http.MethodDelete {
		r.method = http.MethodDelete
	}
	return r, known
}

// suitEngine reads the call again where the pool's engine calls for that. A client
// that left /v1 out gets what llama.cpp would have given it, and SGLang is not
// asked on its Ollama routes.
func (x *exchange) suitEngine() (refusal *wire.Error) {
	bare := x.route.bare != "" && x.route.Bare != nil
	if !bare && !x.route.Imitated {
		return nil
	}
	switch id, _ := x.backend.Pool.Identity(); {
	case bare && id.Kind.Traits().BareRoutes:
		x.route.Endpoint, x.record.Route = &wire.Endpoint{Protocol: x.route.Bare}, x.route.bare
		x.call, refusal = x.route.Read("", x.body.bytes)
	case !bare && id.Kind.Traits().ImitatesOllama:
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
		x.route.Endpoint = wire.Likely(path)
		x.refuse(wire.Errorf(http.StatusNotFound, "unknown_route", "muster does not serve %.100q; it serves %s", path, routeList()))
	case route.local == nil && strings.EqualFold(first(req.Header, "Upgrade"), "websocket"):
		// On this status alone, Codex falls back at once.
		x.refuse(wire.Errorf(http.StatusUpgradeRequired, "no_websocket", "muster serves %s over HTTP only; POST to it", path))
	case req.Method != route.method && (req.Method != http.MethodHead || route.method != http.MethodGet):
		w.Header().Set("Allow", route.method)
		x.refuse(wire.Errorf(http.StatusMethodNotAllowed, "wrong_method", "%s takes %s, not %.20s", path, route.method, req.Method))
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
		if path == responses.Path {
			paths[i] += ", DELETE " + path
		}
	}
	return strings.Join(paths, ", ")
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
	return wire.Errorf(http.StatusServiceUnavailable, "stopping", "%v", errStopping)
}

func noReplica() *wire.Error {
	return wire.Errorf(http.StatusServiceUnavailable, "no_replica", "no replica is serving; `muster status` says why")
}

// notServed is a 404 and not a 501, which the SDKs would send again.
func notServed(b *backend, path string) *wire.Error {
	id, _ := b.Pool.Identity()
	return wire.Errorf(http.StatusNotFound, "route_not_served",
		"the engine of pool %s (%s) does not serve %s for this model, and muster does not translate it; use a route that the engine has, such as %s",
		b.Pool.Name(), id.Kind, path, wire.ChatPath)
}
