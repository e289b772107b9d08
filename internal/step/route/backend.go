package route

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"

	"muster/internal/record/store"
	"muster/internal/replica/engine"
	"muster/internal/replica/pool"
	"muster/internal/traffic/h1/upstream"
	"muster/internal/traffic/wire"
)

// maxAddresses bounds the parsed URLs kept for a pool whose replicas keep changing.
const maxAddresses = 4096

// AnyModel is the alias of the pool that takes the names which no other has.
const AnyModel = "*"

// Backend is a pool and how requests reach it.
type Backend struct {
	Pool *pool.Pool
	// Model is the name that the operator gave, if any. It routes requests
	// before any replica has said what it serves.
	Model string
	// Aliases are other names for the pool's model. AnyModel is one for every unknown name.
	Aliases []string
	// EngineKey is sent to the replicas as a bearer token.
	EngineKey string
	// TLS is for replicas with https URLs. Nil means the system's roots.
	TLS *tls.Config
	// AllowFields lists the privileged body fields that clients may set, or "*".
	AllowFields []string
	// ScalesToZero says that the pool takes requests even with no replica.
	ScalesToZero bool
	// Responses bounds the pool's stored responses. The zero value stores none.
	Responses store.ResponseLimits
}

type backend struct {
	Backend
	authorization string
	// takesUnknown stands for AnyModel, which is not among its Aliases.
	takesUnknown bool

	mu        sync.Mutex
	addresses map[string]upstream.Address
}

// SetBackends replaces the pools. Open requests stay with the ones they have.
func (r *Router) SetBackends(backends []Backend) {
	list := make([]*backend, len(backends))
	for i, b := range backends {
		list[i] = &backend{Backend: b, addresses: map[string]upstream.Address{}}
		list[i].takesUnknown = slices.Contains(b.Aliases, AnyModel)
		list[i].Aliases = slices.DeleteFunc(slices.Clone(b.Aliases), func(alias string) bool { return alias == AnyModel })
		if b.EngineKey != "" {
			list[i].authorization = "Bearer " + b.EngineKey
		}
	}
	if len(list) > 1 {
		r.hadSeveral.Store(true)
	}
	r.backends.Store(&list)
}

func (r *Router) allBackends() []*backend { return *r.backends.Load() }

func (b *backend) takesRequests() bool { return b.ScalesToZero || b.Pool.Serving() > 0 }

func (b *backend) address(url string) (upstream.Address, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if address, ok := b.addresses[url]; ok {
		return address, nil
	}
	address, err := upstream.ParseAddress(url, b.TLS)
	if err != nil {
		return address, fmt.Errorf("%w: %w", upstream.ErrUnreachable, err)
	}
	if len(b.addresses) >= maxAddresses {
		clear(b.addresses)
	}
	b.addresses[url] = address
	return address, nil
}

// A claim is how well a pool fits a model name. The strongest wins, so that two
// pools of Ollamas with the same models installed each get their own.
type claim int

const (
	noClaim claim = iota
	byDefault
	byPoolName
	byListing
	byModel
	byAlias
)

func (b *backend) claim(name string) claim {
	if slices.Contains(b.Aliases, name) {
		return byAlias
	}
	id, _ := b.Pool.Identity()
	switch {
	case name == "":
	case name == b.Model || sameModel(id.Kind, id.Model, name):
		return byModel
	case id.Lists(name), id.Kind.Traits().AdapterAfterColon && strings.HasPrefix(name, id.Model+":"):
		return byListing
	case name == b.Pool.Name():
		return byPoolName
	}
	if b.takesUnknown {
		return byDefault
	}
	return noClaim
}

// sameModel reports whether an engine takes name to mean the model it lists.
func sameModel(kind engine.Kind, listed, name string) bool {
	return listed == name || engine.Identity{Kind: kind, Models: []string{listed}}.Lists(name)
}

// takesAnyName reports whether the pool's engine would serve a name it does not list.
func (b *backend) takesAnyName() bool {
	id, _ := b.Pool.Identity()
	return !id.Kind.Traits().ChecksModel
}

// choosePool routes by the model's name.
func (x *exchange) choosePool(name string) *wire.Error {
	all, best := x.router.allBackends(), noClaim
	for _, b := range all {
		claim := b.claim(name)
		if claim > best || (claim == best && claim != noClaim && b.Pool.Name() == x.caller.Pool) {
			x.backend, best = b, claim
		}
	}
	lone := len(all) == 1 && !x.router.hadSeveral.Load()
	switch {
	case best == byDefault && !x.isAgentsOwn(name) && slices.ContainsFunc(all, func(b *backend) bool { return b != x.backend && b.nameless() }):
		// The name may be that pool's, and another model must not answer for it.
		return wire.Errorf(http.StatusServiceUnavailable, "no_replica", "%.100q may be the model of a pool in which no replica has served yet; try again shortly", name)
	case best != noClaim:
	case lone && x.isAgentsOwn(name):
		x.backend, best = all[0], byDefault
	case len(all) == 1 && name == "", lone && all[0].takesAnyName():
		x.backend = all[0]
	}
	x.claim = best
	switch {
	case x.backend == nil:
		return x.unknownModel(name)
	case !x.caller.MayUse(x.backend.Pool.Name()):
		return wire.Errorf(http.StatusForbidden, "wrong_pool", "key %s is only for pool %s, which does not serve %.100q", x.caller.Name, x.caller.Pool, name)
	}
	return nil
}

// nameless reports whether nothing is known yet of what the pool serves.
func (b *backend) nameless() bool {
	_, identified := b.Pool.Identity()
	return !identified && b.Model == ""
}

// isAgentsOwn reports whether the name is a coding agent's default, and so no slip
// for one that an engine has.
func (x *exchange) isAgentsOwn(name string) bool {
	return x.route.AgentsModel != nil && x.route.AgentsModel(name)
}

// renames reports whether the client's name for the model is not the engine's.
func (x *exchange) renames(id engine.Identity) bool {
	return x.claim == byAlias || x.claim == byPoolName || x.claim == byDefault && !id.Lists(x.call.Request().Model)
}

func (x *exchange) unknownModel(name string) *wire.Error {
	var known, silent []string
	for _, b := range x.usableBackends() {
		id, identified := b.Pool.Identity()
		if !identified {
			silent = append(silent, b.Pool.Name())
		}
		known = slices.Concat(known, id.Models, b.Aliases)
		if !identified && b.Model != "" {
			known = append(known, b.Model)
		}
	}
	e := wire.Errorf(http.StatusNotFound, "model_not_found", "there is no model %.100q here", name)
	if name == "" {
		e = wire.Errorf(http.StatusBadRequest, "model_missing", "the request names no model")
	}
	if slices.Sort(known); len(known) > 0 {
		e.Message += "; choose from " + strings.Join(slices.Compact(known), ", ")
	}
	if name != "" {
		e.Message += ", or have the operator give a pool --alias '*'"
	}
	if len(silent) > 0 {
		e.Message += "; no replica has served yet in pool " + strings.Join(silent, ", ")
	}
	e.Param = "model"
	return e
}

// usableBackends lists the pools that the caller's key is good for.
func (x *exchange) usableBackends() []*backend {
	return slices.DeleteFunc(slices.Clone(x.router.allBackends()), func(b *backend) bool { return !x.caller.MayUse(b.Pool.Name()) })
}

func (b *backend) allows(field string) bool {
	return slices.Contains(b.AllowFields, field) || slices.Contains(b.AllowFields, "*")
}

// screen notes the fields that the engine must not get, and refuses the request
// if its answer would change without one of them.
func (x *exchange) screen(request *wire.Request) *wire.Error {
	var refused string
	x.dropped, refused = request.Screen(func(field string) bool {
		// Loaded with another context, the pool's own model would no longer match its pool.
		return x.backend.allows(field) && (field != wire.NumCtx || x.claim == byListing)
	})
	if refused == "" {
		return nil
	}
	e := wire.Errorf(http.StatusBadRequest, "privileged_field",
		"%s changes how the engine treats more than this request; leave it out, or have the operator allow it in pool %s with --allow-field", refused, x.record.Pool)
	e.Param = refused
	return e
}
