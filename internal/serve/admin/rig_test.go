package admin

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"muster/internal/config"
	"muster/internal/record/change"
	"muster/internal/record/lead"
	"muster/internal/record/store"
	"muster/internal/replica/pool"
	"muster/internal/serve/api"
	"muster/internal/step/drain"
	"muster/internal/step/route/keys"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// port is an admin port on a real store, in front of two pools of one replica
// that do nothing. Entry 1 is in pool chat, and entry 2 in pool embed.
type port struct {
	*server
	t        *testing.T
	handler  http.Handler
	settings *config.Config
}

func newPort(t *testing.T, options Options) *port {
	p := &port{t: t}
	options.Dir = t.TempDir()
	file := "pools:\n  chat: {command: 'engine {port}'}\n  embed: {command: 'engine {port}'}\n"
	if err := os.WriteFile(filepath.Join(options.Dir, config.FileName), []byte(file), 0o600); err != nil {
		t.Fatal(err)
	}
	p.settings = must(new(config.Flags).Resolve(config.Inputs{Dir: options.Dir}))
	options.Store = must(store.Open(t.Context(), options.Dir))
	options.Guard = must(keys.Open(t.Context(), keys.Options{Store: options.Store}))
	options.Control, options.Changes, options.Metrics = p, lead.NewDesk(func() []lead.Seat { return nil }), http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
	go func() {
		for c := range options.Changes.Due() {
			c.End(change.Outcome{Summary: "Did " + c.String()}, nil)
		}
	}()
	t.Cleanup(func() { options.Changes.Close(); options.Store.Close() })
	for _, name := range []string{"chat", "embed"} {
		must(options.Store.AddNote(t.Context(), store.Muster, "", store.Note{Pool: name, Text: "about " + name + " at 10.1.2.3"}))
	}
	p.server = newServer(options)
	p.handler = p.server.handler(p.routes())
	return p
}

func (p *port) Config() *config.Config { return p.settings }

func (p *port) Status() (status api.Status) {
	for i, settings := range p.settings.Pools {
		replicas := []pool.ReplicaStatus{{Name: settings.Name + "-1", Pool: settings.Name, State: pool.Serving}}
		status.Add(api.PoolFacts{Settings: &p.settings.Pools[i], Pool: pool.Status{Serving: 1, Replicas: replicas}})
	}
	return status
}

func (p *port) Plan(context.Context, change.Request) (drain.Plan, error) {
	return drain.Plan{}, nil
}

func (p *port) token(grant keys.Grant) string {
	return must(p.Guard.CreateToken(p.t.Context(), store.Muster, "", grant)).Secret
}

// header is one header of a call. "Host" and "Local" set the request's own fields.
type header [2]string

func bearer(secret string) header { return header{"Authorization", "Bearer " + secret} }

var fromOwnPage = header{"Sec-Fetch-Site", "same-origin"}

type reply struct {
	*httptest.ResponseRecorder
	t    *testing.T
	line string
}

// call takes a method, a path and optionally a body, with spaces between.
func (p *port) call(line string, headers ...header) reply {
	parts := strings.SplitN(line+" ", " ", 3)
	body := strings.TrimSpace(parts[2])
	r := httptest.NewRequest(parts[0], "http://127.0.0.1:8081"+parts[1], strings.NewReader(body))
	if !strings.HasPrefix(body, "{") {
		r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	local := &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}
	for _, h := range headers {
		switch h[0] {
		case "":
		case "Host":
			r.Host = h[1]
		case "Local":
			local.IP = net.ParseIP(h[1])
		default:
			r.Header.Set(h[0], h[1])
		}
	}
	w := httptest.NewRecorder()
	p.handler.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), http.LocalAddrContextKey, local)))
	return reply{w, p.t, line}
}

// want checks the status, and that the body has each phrase, or lacks it if it starts with "!".
func (r reply) want(status int, phrases ...string) reply {
	r.t.Helper()
	ok, body := r.Code == status, r.Body.String()
	for _, phrase := range phrases {
		text, negated := strings.CutPrefix(phrase, "!")
		ok = ok && strings.Contains(body, text) != negated
	}
	if _, content, isPage := strings.Cut(body, "<main"); isPage {
		body = content
	}
	if !ok {
		r.t.Errorf("%.200s: want %d and %q; got %d and:\n%.1500s", r.line, status, phrases, r.Code, body)
	}
	return r
}

func (r reply) cookie() header {
	pair, _, _ := strings.Cut(r.Header().Get("Set-Cookie"), ";")
	return header{"Cookie", pair}
}
