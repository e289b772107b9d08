package engine

import (
	"context"
	"slices"
)

// NamedAdapters lists, sorted, the adapters that a request asks for as its
// model. They change no other request's answer.
func (a Identity) NamedAdapters() []string {
	return slices.DeleteFunc(slices.Clone(a.Adapters), func(name string) bool { return !slices.Contains(a.Models, name) })
}

// ListAdapters asks for the NamedAdapters alone, which is as cheap as a probe.
func (c *Client) ListAdapters(ctx context.Context) (names []string, err error) {
	reply, err := c.get(ctx, "/v1/models")
	for _, entry := range reply.Get("data").Array() {
		if name := entry.Get("id").Str; name != "" && entry.Get("parent").Str != "" {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names, err
}
