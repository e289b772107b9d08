// Package pages shows the thread and the dashboard as HTML, served or exported.
package pages

import (
	"bytes"
	"fmt"
	"html/template"

	"muster/internal/access"
	"muster/internal/store"
)

// ContentSecurityPolicy allows a page nothing from outside.
const ContentSecurityPolicy = "default-src 'none'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"

// Page is something that Render can show. Its JSON form is the page's JSON.
type Page interface{ template() string }

// Viewer is who a page is shown to.
type Viewer struct {
	access.Visitor
	PublicThread bool
}

// Thread is a page of entries.
type Thread struct {
	Entries []store.Entry `json:"entries"`
}

// Problem is an error page.
type Problem struct {
	Status  int    `json:"status"`
	Message string `json:"error"`
}

// SignIn is the form that takes a token.
type SignIn struct {
	Next    string `json:"-"`
	Problem string `json:"error,omitempty"`
}

func (Thread) template() string  { return "thread" }
func (Problem) template() string { return "problem" }
func (SignIn) template() string  { return "sign-in" }

var templates = template.Must(template.New("").Parse(`
{{define "top"}}<!doctype html><html lang="en"><meta charset="utf-8"><title>muster</title>{{end}}
{{define "thread"}}{{template "top"}}<h1>The thread</h1>{{range .Entries}}<p>{{.ID}}. {{.Time}} {{.Kind}} by {{.Actor}}: {{.Summary}} {{.Why}}</p>{{end}}{{end}}
{{define "problem"}}{{template "top"}}<p>{{.Message}}</p>{{end}}
{{define "sign-in"}}{{template "top"}}<p>{{.Problem}}</p><form method="post" action="/sign-in"><input type="hidden" name="next" value="{{.Next}}"><label>Token <input type="password" name="token"></label><button>Sign in</button></form>{{end}}`))

// Render returns a page's HTML.
func Render(page Page, _ Viewer) ([]byte, error) {
	var html bytes.Buffer
	if err := templates.ExecuteTemplate(&html, page.template(), page); err != nil {
		return nil, fmt.Errorf("render the %s page: %w", page.template(), err)
	}
	return html.Bytes(), nil
}
