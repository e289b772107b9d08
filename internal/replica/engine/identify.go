package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"muster/internal/base/invalid"
	"muster/internal/base/printable"
	"muster/internal/base/secret"
)

// Identify asks the engine what it is and which model it serves, and keeps the
// answer for the other calls. ErrKey and ErrModel are permanent; any other
// error means that the engine is not up yet. It never returns part of an
// identity, which would look like drift. On Ollama it loads the model.
func (c *Client) Identify(ctx context.Context) (Identity, error) {
	reply, err := c.get(ctx, "/v1/models")
	if err != nil && !absent(err) {
		return Identity{}, err
	}
	listing := reply.Get("data").Array()
	kind, err := c.recognise(ctx, listing)
	if err != nil {
		return Identity{}, err
	}

	id := Identity{Kind: kind}
	for _, entry := range listing {
		name := entry.Get("id").Str
		if name == "" {
			continue
		}
		id.Models = append(id.Models, name)
		if entry.Get("parent").Str != "" {
			id.Adapters = append(id.Adapters, name)
		}
	}
	slices.Sort(id.Adapters)
	entry, err := c.chooseModel(&id, listing, reply.Get("data").Exists())
	if err != nil {
		return Identity{}, err
	}
	id.ContextLength = int(entry.Get("max_model_len").Int())
	d := kind.driver()
	if d.describe != nil {
		err = d.describe(ctx, c, &id, entry)
	}
	if d.render != nil && err == nil {
		id.Prompt, err = c.promptDigest(ctx, id)
	}
	if err != nil {
		return Identity{}, err
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if id.Fingerprint() != c.identity.Fingerprint() {
		c.generation = nil
	}
	c.identity = id
	return id, nil
}

// Owner is the kind that the engine's listing names, or else Generic. Unlike
// Identify it makes one request, and loads nothing.
func (c *Client) Owner(ctx context.Context) Kind {
	reply, _ := c.get(ctx, "/v1/models") // An engine that does not answer names none.
	return ownerOf(reply.Get("data").Array())
}

func ownerOf(listing []gjson.Result) Kind {
	for _, d := range drivers {
		if len(listing) > 0 && d.owner != "" && d.owner == listing[0].Get("owned_by").Str {
			return d.kind
		}
	}
	return Generic
}

// recognise goes by the listing's owner, and else by a route that only one
// engine has.
func (c *Client) recognise(ctx context.Context, listing []gjson.Result) (Kind, error) {
	if kind := ownerOf(listing); kind != Generic {
		return kind, nil
	}
	for _, d := range drivers {
		for _, mark := range d.marks {
			reply, err := c.get(ctx, mark.path)
			// Servers refuse a route that they do not know in all manner of ways.
			if status := statusOf(err); err != nil && (status == 0 || status > http.StatusNotImplemented) {
				return "", err
			}
			if reply.Get(mark.field).Str != "" {
				return d.kind, nil
			}
		}
	}
	return Generic, nil
}

// chooseModel sets id.Model and returns the listing's entry for the weights
// behind it. The name is checked here since llama.cpp would serve any.
func (c *Client) chooseModel(id *Identity, listing []gjson.Result, listed bool) (gjson.Result, error) {
	want := c.options.Model
	switch {
	case !listed && want == "":
		return gjson.Result{}, invalid.Errorf("%w: %s lists none at /v1/models; check that it is an inference engine's URL, or name the model with --model",
			ErrModel, secret.MaskURL(c.base))
	case !listed:
		id.Model, id.Models = want, []string{want}
		return gjson.Result{}, nil
	case len(id.Models) == 0 && id.Kind.driver().install != "":
		return gjson.Result{}, invalid.Errorf("%w: %s", ErrModel, fmt.Sprintf(id.Kind.driver().install, cmp.Or(want, "NAME")))
	case len(id.Models) == 0:
		return gjson.Result{}, errors.New("the engine lists no model yet")
	}

	if want == "" {
		bases := baseModels(listing)
		if len(bases) != 1 {
			return gjson.Result{}, invalid.Errorf("%w: the engine lists several (%s); name one with --model", ErrModel, showNames(id.Models))
		}
		want = bases[0]
	}
	name, ok := id.listedAs(want)
	if !ok {
		return gjson.Result{}, invalid.Errorf("%w: the engine does not list %q; give --model one of those that it lists: %s",
			ErrModel, want, showNames(id.Models))
	}
	id.Model = name
	entry := findEntry(listing, "id", name)
	if parent := entry.Get("parent").Str; parent != "" {
		entry = findEntry(listing, "id", parent)
	}
	return entry, nil
}

// baseModels leaves out adapters, and vLLM's further names for the same weights.
func baseModels(listing []gjson.Result) []string {
	var names []string
	seen := map[string]bool{"": true}
	for _, entry := range listing {
		name := entry.Get("id").Str
		if root := cmp.Or(entry.Get("root").Str, name); entry.Get("parent").Str == "" && !seen[root] {
			seen[root] = true
			names = append(names, name)
		}
	}
	return names
}

func findEntry(listing []gjson.Result, key, name string) gjson.Result {
	for _, entry := range listing {
		if entry.Get(key).Str == name {
			return entry
		}
	}
	return gjson.Result{}
}

func showNames(names []string) string {
	const most = 20
	if len(names) > most {
		names = append(names[:most:most], "and more")
	}
	return printable.Line(strings.Join(names, ", "))
}
