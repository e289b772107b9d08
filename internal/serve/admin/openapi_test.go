package admin

import (
	"encoding/json"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/tidwall/gjson"
)

func servedDescription(p *port) (d description) {
	reply := p.call("GET /api/openapi.json", bearer(p.Guard.OwnerKey())).want(http.StatusOK)
	if err := json.Unmarshal(reply.Body.Bytes(), &d); err != nil {
		p.t.Fatal(err)
	}
	return d
}

func (d *description) find(pattern string) (describedRoute, bool) {
	method, path, _ := strings.Cut(pattern, " ")
	described, ok := d.Paths[path][strings.ToLower(method)]
	return described, ok
}

func TestTheDescriptionHoldsEveryRouteButThePages(t *testing.T) {
	p := newPort(t, Options{})
	d := servedDescription(p)
	for _, rt := range p.routes() {
		described, ok := d.find(rt.pattern)
		if ok == rt.page {
			t.Errorf("%s: is a page: %v, is described: %v; see routes.go", rt.pattern, rt.page, ok)
		}
		if ok && !slices.Equal(described.Security[0]["token"], []string{string(rt.scope)}) {
			t.Errorf("%s needs %s, and is described with %v", rt.pattern, rt.scope, described.Security)
		}
		for _, parameter := range described.Parameters {
			if parameter.Description == "" {
				t.Errorf("%s: the parameter %s has no meaning", rt.pattern, parameter.Name)
			}
		}
	}

}

// fits checks a body against its schema, made strict so that an undescribed key fails.
func (d *description) fits(b describedBody, media, text string) error {
	schema := b.Content[media].Schema
	if schema == nil || text == "" {
		return nil
	}
	schema = d.Components.Schemas[strings.TrimPrefix(schema.Ref, "#/components/schemas/")].CloneSchemas()
	eachObject(schema, func(object *jsonschema.Schema) {
		object.AdditionalProperties = &jsonschema.Schema{Not: &jsonschema.Schema{}}
	})
	return must(schema.Resolve(nil)).Validate(gjson.Parse(text).Value())
}

func TestCallsAndRepliesFitTheDescription(t *testing.T) {
	p := newPort(t, Options{})
	d, owner := servedDescription(p), bearer(p.Guard.OwnerKey())
	change := ""
	for _, c := range []struct{ pattern, fill, body string }{
		{"POST /api/changes", "", `{"action":"drain","replica":"chat-1","why":"test","drain":{"timeout_s":1.5}}`},
		{"GET /api/changes/{id}", "", ""}, {"GET /api/changes", "", ""},
		{"POST /api/plan", "", `{"action":"rollback","pool":"chat"}`},
		{"GET /api/status", "", ""}, {"GET /dashboard.json", "", ""}, {"GET /api/config", "", ""},
		{"POST /api/notes", "", `{"text":"a reply","reply_to":1,"as":"Bo"}`},
		{"POST /api/thread/{id}/redact", "2", `{"why":"test"}`},
		{"GET /api/thread", "", ""}, {"GET /thread.json", "", ""}, {"GET /api/thread/{id}", "1", ""},
		{"POST /api/tokens", "", `{"name":"app","scopes":["infer"],"expires_in_s":60,"rate_per_s":0.5}`},
		{"POST /api/tokens/{name}/revoke", "app", ""}, {"GET /api/tokens", "", ""},
		{"POST /api/links", "", ""}, {"GET /api/backup", "", ""},
	} {
		if c.fill == "" {
			c.fill = change
		}
		described, _ := d.find(c.pattern)
		got := p.call(pathParameter.ReplaceAllString(c.pattern, c.fill)+" "+c.body, owner)
		media := got.Header().Get("Content-Type")
		response := described.Responses[strconv.Itoa(got.Code)]
		if _, ok := response.Content[media]; !ok {
			t.Fatalf("%s gave %d %s, which is not described: %s", c.pattern, got.Code, media, got.Body)
		}
		if err := d.fits(response, media, got.Body.String()); err != nil {
			t.Errorf("the reply to %s: %v", c.pattern, err)
		}
		if c.body != "" {
			if err := d.fits(*described.Request, media, c.body); err != nil {
				t.Errorf("the body of %s: %v", c.pattern, err)
			}
		}
		if change == "" {
			change = gjson.Get(got.Body.String(), "id").String()
		}
	}
	described, _ := d.find("GET /api/status")
	refusal := p.call("GET /api/status").Body.String()
	if d.fits(described.Responses["default"], "application/json", refusal) != nil || d.fits(described.Responses["200"], "application/json", refusal) == nil {
		t.Errorf("%s should fit the error's schema, and no other", refusal)
	}
}
