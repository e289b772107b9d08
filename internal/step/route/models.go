package route

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"

	"muster/internal/replica/pool"
	"muster/internal/traffic/h1/upstream"
	"muster/internal/traffic/wire"
)

// listingTimeout is how long a replica has to list its models, before the names
// that it gave at warm-up are used instead.
const listingTimeout = 2 * time.Second

// A listing is one pool's reply to /v1/models.
type listing struct {
	// own is the engine's reply, if it can stand for the pool's.
	own     []byte
	entries []model
}

type model struct {
	ID      string `json:"id"`
	Object  string `json:"object"`
	Created int64  `json:"created"`
	OwnedBy string `json:"owned_by"`
	json    string
}

func (x *exchange) listModels() {
	listings, refusal := x.listings()
	switch {
	case refusal != nil:
		x.refuse(refusal)
	case len(listings) == 1 && listings[0].own != nil:
		x.sendJSON(http.StatusOK, listings[0].own)
	default:
		var entries []string
		for _, entry := range merge(listings) {
			entries = append(entries, entry.json)
		}
		x.sendJSON(http.StatusOK, []byte(`{"object":"list","data":[`+strings.Join(entries, ",")+`]}`))
	}
}

func (x *exchange) showModel() {
	listings, refusal := x.listings()
	if refusal != nil {
		x.refuse(refusal)
		return
	}
	name, entries := strings.TrimPrefix(x.request.URL.Path, modelsPath+"/"), merge(listings)
	if i := slices.IndexFunc(entries, func(m model) bool { return m.ID == name || m.ID == name+":latest" }); i >= 0 {
		x.sendJSON(http.StatusOK, []byte(entries[i].json))
		return
	}
	x.refuse(x.unknownModel(name))
}

func merge(listings []listing) (merged []model) {
	seen := map[string]bool{}
	for _, l := range listings {
		for _, entry := range l.entries {
			if !seen[entry.ID] {
				seen[entry.ID], merged = true, append(merged, entry)
			}
		}
	}
	return merged
}

// listedBackends checks the caller's key, and returns its pools.
func (x *exchange) listedBackends() ([]*backend, *wire.Error) {
	if guard := x.router.options.Guard; guard != nil {
		var err error
		if x.caller, err = guard.Caller(clientKey(x.request.Header)); err != nil {
			return nil, x.denied(err)
		}
	}
	backends := x.usableBackends()
	if !slices.ContainsFunc(backends, (*backend).takesRequests) {
		return nil, noReplica()
	}
	return backends, nil
}

// listings asks each of the caller's pools at once. A listing takes no lease:
// it costs an engine nothing, and must not wait in a queue of generations.
func (x *exchange) listings() ([]listing, *wire.Error) {
	backends, refusal := x.listedBackends()
	if refusal != nil {
		return nil, refusal
	}
	listings := make([]listing, len(backends))
	var asking sync.WaitGroup
	for i, b := range backends {
		asking.Go(func() { listings[i] = b.listing(x.router.fetchListing(x.request.Context(), b, modelsPath)) })
	}
	asking.Wait()
	return listings, nil
}

func (b *backend) listing(reply []byte) (l listing) {
	id, _ := b.Pool.Identity()
	for _, entry := range gjson.GetBytes(reply, "data").Array() {
		l.own, l.entries = reply, append(l.entries, model{ID: entry.Get("id").Str, json: entry.Raw})
	}
	asked := l.own != nil
	for _, name := range id.Models { // Other replicas may have adapters that this one lacks.
		lacks := id.Kind.Traits().LoadsAdapters && !slices.Contains(id.Adapters, name) && !slices.ContainsFunc(l.entries, func(m model) bool { return m.ID == name })
		if !asked || lacks {
			l.own, l.entries = nil, append(l.entries, plainModel(name))
		}
	}
	// An alias has its model's details, such as the context length.
	original := plainModel(id.Model)
	if i := slices.IndexFunc(l.entries, func(m model) bool { return m.ID == id.Model }); i >= 0 {
		original = l.entries[i]
	}
	for _, alias := range b.Aliases {
		if text, err := sjson.Set(original.json, "id", alias); err == nil {
			l.own, l.entries = nil, append(l.entries, model{ID: alias, json: text})
		}
	}
	return l
}

func plainModel(name string) model {
	m := model{ID: name, Object: "model", OwnedBy: "muster"}
	text, _ := json.Marshal(m) // strings and numbers always encode
	m.json = string(text)
	return m
}

// fetchListing returns a serving replica's own listing, or nil.
func (r *Router) fetchListing(ctx context.Context, b *backend, path string) []byte {
	replicas := b.Pool.Status().Replicas
	i := slices.IndexFunc(replicas, func(r pool.ReplicaStatus) bool { return r.State == pool.Serving && !r.Canary })
	if i < 0 {
		return nil
	}
	to, err := b.address(replicas[i].URL)
	if err != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, listingTimeout)
	defer cancel()
	var cord upstream.Cord
	defer context.AfterFunc(ctx, cord.Pull)()
	reply, err := r.fetch(&cord, &upstream.Request{To: to, Method: http.MethodGet, Path: path, Header: b.appendKey(nil, to)})
	if err != nil || !json.Valid(reply) || gjson.GetBytes(reply, "error").Exists() {
		return nil
	}
	return reply
}

// fetch makes a call of muster's own, and returns its successful reply.
func (r *Router) fetch(cord *upstream.Cord, request *upstream.Request) ([]byte, error) {
	var response upstream.Response
	err := r.upstream.Do(cord, request, &response)
	if err != nil {
		return nil, err
	}
	defer response.Close()
	var body []byte
	for err == nil {
		var data []byte
		data, err = response.Next()
		if body = append(body, data...); int64(len(body)) > r.options.Limits.Reply {
			return nil, errors.New("the reply is too long")
		}
	}
	switch {
	case !errors.Is(err, io.EOF):
		return nil, err
	case response.Status != http.StatusOK:
		return nil, wire.ReadError(response.Status, body)
	}
	return body, nil
}
