package route

import (
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"
)

const ollamaTagsPath = "/api/tags"

// listOllama answers /api/tags, /api/ps and /api/version from one replica of
// each pool that serves them. Only one pool's version can be told.
func (x *exchange) listOllama() {
	backends, refusal := x.listedBackends()
	if refusal != nil {
		x.refuse(refusal)
		return
	}
	path, replies := x.request.URL.Path, make([][]byte, len(backends))
	var asking sync.WaitGroup
	for i, b := range backends {
		asking.Go(func() { replies[i] = x.router.fetchListing(x.request.Context(), b, path) })
	}
	asking.Wait()
	first := slices.IndexFunc(replies, func(reply []byte) bool { return reply != nil })
	switch {
	case first < 0 && slices.ContainsFunc(backends, (*backend).mayBeOllama):
		x.refuse(noReplica())
	case first < 0:
		x.refuse(notServed(backends[0], path))
	case !gjson.GetBytes(replies[first], "models").Exists():
		x.sendJSON(http.StatusOK, replies[first])
	default:
		var listings []listing
		for i, b := range backends {
			listings = append(listings, b.ollamaListing(replies[i], path == ollamaTagsPath))
		}
		var entries []string
		for _, entry := range merge(listings) {
			entries = append(entries, entry.json)
		}
		x.sendJSON(http.StatusOK, []byte(`{"models":[`+strings.Join(entries, ",")+`]}`))
	}
}

func (b *backend) mayBeOllama() bool {
	id, identified := b.Pool.Identity()
	return !identified || id.Kind.Traits().OllamaAPI
}

// ollamaListing reads a pool's models. An alias has its model's details.
func (b *backend) ollamaListing(reply []byte, withAliases bool) (l listing) {
	id, _ := b.Pool.Identity()
	for _, entry := range gjson.GetBytes(reply, "models").Array() {
		name := entry.Get("name").Str
		l.entries = append(l.entries, model{ID: name, json: entry.Raw})
		if !withAliases || name != id.Model {
			continue
		}
		for _, alias := range b.Aliases {
			text, _ := sjson.Set(entry.Raw, "name", alias) // the paths are valid
			text, _ = sjson.Set(text, "model", alias)
			l.entries = append(l.entries, model{ID: alias, json: text})
		}
	}
	return l
}
