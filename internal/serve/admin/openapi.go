package admin

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path"
	"reflect"
	"regexp"
	"strconv"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"muster/internal/base/slo"
	"muster/internal/base/unit"
	"muster/internal/record/change"
	"muster/internal/step/drain"
	"muster/internal/step/route/keys"
)

// description is an OpenAPI 3.1 document. It is made from the route table and
// the Go types that the handlers read and write, so it cannot fall behind them.
type description struct {
	OpenAPI string `json:"openapi"`
	Info    struct {
		Title       string `json:"title"`
		Version     string `json:"version"`
		Description string `json:"description"`
	} `json:"info"`
	// Paths is by path, then by method.
	Paths      map[string]map[string]describedRoute `json:"paths"`
	Components struct {
		Schemas  map[string]*jsonschema.Schema `json:"schemas"`
		Security map[string]map[string]string  `json:"securitySchemes"`
	} `json:"components"`
}

type describedRoute struct {
	ID         string                   `json:"operationId"`
	Summary    string                   `json:"summary"`
	Security   []map[string][]string    `json:"security"`
	Parameters []describedParameter     `json:"parameters,omitempty"`
	Request    *describedBody           `json:"requestBody,omitempty"`
	Responses  map[string]describedBody `json:"responses"`
}

type describedParameter struct {
	Name        string             `json:"name"`
	In          string             `json:"in"`
	Description string             `json:"description"`
	Required    bool               `json:"required,omitempty"`
	Schema      *jsonschema.Schema `json:"schema"`
}

type describedBody struct {
	Description string                    `json:"description,omitempty"`
	Required    bool                      `json:"required,omitempty"`
	Content     map[string]describedMedia `json:"content"`
}

type describedMedia struct {
	Schema *jsonschema.Schema `json:"schema,omitempty"`
}

func (s *server) getDescription(w http.ResponseWriter, _ *request) error {
	d, err := describe(s.routes(), s.Control.Status().Version)
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, d)
}

var pathParameter = regexp.MustCompile(`\{(\w+)\}`)

func describe(routes []route, version string) (*description, error) {
	d := &description{OpenAPI: "3.1.0", Paths: map[string]map[string]describedRoute{}}
	d.Info.Title, d.Info.Version = "muster admin API", version
	d.Info.Description = "Each operation names the scope that its token needs. Keys are only ever added to replies; an unknown key in a request is refused."
	d.Components.Schemas = map[string]*jsonschema.Schema{}
	d.Components.Security = map[string]map[string]string{"token": {"type": "http", "scheme": "bearer"}}
	for _, rt := range routes {
		if rt.id == "" {
			continue
		}
		described, err := d.route(rt)
		if err != nil {
			return nil, fmt.Errorf("describe %s: %w", rt.pattern, err)
		}
		method, at, _ := strings.Cut(rt.pattern, " ")
		if d.Paths[at] == nil {
			d.Paths[at] = map[string]describedRoute{}
		}
		d.Paths[at][strings.ToLower(method)] = described
	}
	return d, nil
}

func (d *description) route(rt route) (describedRoute, error) {
	described := describedRoute{ID: rt.id, Summary: rt.summary, Security: []map[string][]string{{"token": {string(rt.scope)}}}}
	if rt.public || rt.scope == anyone {
		described.Security = append(described.Security, map[string][]string{})
	}
	add := func(name, in string) {
		p := parameters[name]
		described.Parameters = append(described.Parameters, describedParameter{name, in, p.meaning, in == "path", &jsonschema.Schema{Type: p.kind}})
	}
	for _, match := range pathParameter.FindAllStringSubmatch(rt.pattern, -1) {
		add(match[1], "path")
	}
	for _, name := range rt.query {
		add(name, "query")
	}
	if rt.takes.media != "" {
		content, err := d.content(rt.takes, forRequest)
		if err != nil {
			return described, err
		}
		described.Request = &describedBody{Required: !rt.optional, Content: content}
	}
	reply, replyErr := d.content(rt.gives, forReply)
	failed, failedErr := d.content(jsonOf[problem](), forReply)
	described.Responses = map[string]describedBody{
		strconv.Itoa(rt.status): {Description: http.StatusText(rt.status), Content: reply},
		"default":               {Description: "Bad input (400), no valid token (401), too narrow a scope (403), or another failure", Content: failed},
	}
	return described, errors.Join(replyErr, failedErr)
}

// ownNames are the schemas that generated clients know by another name than their Go type's.
var ownNames = map[reflect.Type]string{
	reflect.TypeFor[change.View]():    "api.Change",
	reflect.TypeFor[change.Request](): "api.ChangeRequest",
	reflect.TypeFor[drain.Plan]():     "rollout.Plan",
	reflect.TypeFor[keys.Issued]():    "access.Issued",
}

// ownEncodings describes the types whose JSON does not follow from their Go type.
var ownEncodings = map[reflect.Type]*jsonschema.Schema{
	reflect.TypeFor[unit.Seconds]():    {Type: "number", Description: "Seconds"},
	reflect.TypeFor[unit.Rate]():       {Type: "number", Description: "Requests a second"},
	reflect.TypeFor[slo.Target]():      {Type: "string", Description: "Latency limits, such as ttft=2s,tpot=80ms"},
	reflect.TypeFor[json.RawMessage](): {Description: "Its shape depends on the entry's kind or the change's action"},
}

// content describes a body, and files its schema under its Go type's name.
func (d *description) content(b body, adjust func(*jsonschema.Schema)) (map[string]describedMedia, error) {
	if b.of == nil {
		return map[string]describedMedia{b.media: {}}, nil
	}
	name := cmp.Or(ownNames[b.of], path.Base(b.of.PkgPath())+"."+b.of.Name())
	if d.Components.Schemas[name] == nil {
		schema, err := jsonschema.ForType(b.of, &jsonschema.ForOptions{TypeSchemas: ownEncodings})
		if err != nil {
			return nil, err
		}
		eachObject(schema, adjust)
		d.Components.Schemas[name] = schema
	}
	return map[string]describedMedia{b.media: {&jsonschema.Schema{Ref: "#/components/schemas/" + name}}}, nil
}

// forRequest requires no key, since which are needed depends on the others.
func forRequest(object *jsonschema.Schema) { object.Required = nil }

// forReply allows the keys that a later version may add.
func forReply(object *jsonschema.Schema) { object.AdditionalProperties = nil }

func eachObject(schema *jsonschema.Schema, visit func(*jsonschema.Schema)) {
	if schema == nil {
		return
	}
	if schema.Properties != nil {
		visit(schema)
	}
	for _, property := range schema.Properties {
		eachObject(property, visit)
	}
	eachObject(schema.Items, visit)
	eachObject(schema.AdditionalProperties, visit)
}
