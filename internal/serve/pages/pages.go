// Package pages shows the thread and the dashboard as HTML, served or
// exported. A page needs no script and makes no outside request. Each kind of
// entry has one small file that turns its data into blocks; see detail.go.
package pages

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"net/http"
	"sync"

	"muster/internal/base/printable"
	"muster/internal/step/route/keys"
)

var (
	//go:embed templates/*.html
	templateFiles embed.FS
	//go:embed templates/style.css
	style string
	//go:embed templates/live.js
	liveScript string
)

// ContentSecurityPolicy allows a page its own style and script, and nothing else.
var ContentSecurityPolicy = fmt.Sprintf("default-src 'none'; style-src %s; script-src %s; connect-src 'self'; img-src data:; "+
	"form-action 'self'; frame-ancestors 'none'; base-uri 'none'", sourceHash(style), sourceHash(liveScript))

func sourceHash(source string) string {
	sum := sha256.Sum256([]byte(source))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

// Page is something that Render can show. Its JSON form is the page's JSON.
type Page interface {
	// heading names the page's template, and gives its title.
	heading() (template, title string)
}

// Viewer is who a page is shown to. The zero Visitor is a stranger.
type Viewer struct {
	keys.Visitor
	// PublicThread says that strangers may read the thread.
	PublicThread bool
}

// CanOperate reports whether to offer the viewer changes and notes.
func (v Viewer) CanOperate() bool { return v.Has(keys.Operate) }

// Problem is an error page.
type Problem struct {
	Status  int    `json:"status"`
	Message string `json:"error"`
}

func (p Problem) heading() (string, string) { return "problem", http.StatusText(p.Status) }

// SignIn is the form that takes a token.
type SignIn struct {
	// Next is the page to go on to.
	Next    string `json:"-"`
	Problem string `json:"error,omitempty"`
}

func (SignIn) heading() (string, string) { return "sign-in", "Sign in" }

// Render returns a page's HTML as the admin port serves it.
func Render(page Page, viewer Viewer) ([]byte, error) { return served().render(page, viewer) }

// site is the templates, bound to where a page stands and so to how it links.
type site struct {
	// root leads from an exported page to the export's folder. It is empty
	// for a page that is served.
	root      string
	templates *template.Template
}

var (
	served       = lazySite("")
	exportedTop  = lazySite("./")
	exportedDeep = lazySite("../")
)

func lazySite(root string) func() *site {
	return sync.OnceValue(func() *site {
		s := &site{root: root}
		s.templates = template.Must(template.New("").Funcs(template.FuncMap{
			"root":      func() string { return root },
			"threadURL": s.threadURL,
			"entryURL":  s.entryURL,
			"style":     func() template.CSS { return template.CSS(style) },
			"script":    func() template.JS { return template.JS(liveScript) },
			"text":      printable.Text,
			"phrases":   phrases,
			"sentence":  sentence,
			"words":     commandWords,
			"once":      rand.Text,
			"date":      date,
			"instant":   instant,
		}).ParseFS(templateFiles, "templates/*.html"))
		return s
	})
}

func (s *site) threadURL() string {
	if s.root == "" {
		return "/thread"
	}
	return s.root + indexFile
}

func (s *site) entryURL(id int64) string {
	if s.root == "" {
		return fmt.Sprintf("/thread/%d", id)
	}
	return s.root + entryFile(id)
}

// frame is what every page's template is given.
type frame struct {
	Name, Title string
	Viewer      Viewer
	Page        Page
}

func (s *site) render(page Page, viewer Viewer) ([]byte, error) {
	name, title := page.heading()
	var html bytes.Buffer
	if err := s.templates.ExecuteTemplate(&html, name, frame{name, title, viewer, page}); err != nil {
		return nil, fmt.Errorf("render the %s page: %w", name, err)
	}
	return html.Bytes(), nil
}
