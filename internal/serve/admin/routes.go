package admin

import (
	"encoding/json"
	"net/http"
	"reflect"

	"muster/internal/base/invalid"
	"muster/internal/record/store"
	"muster/internal/serve/api"
	"muster/internal/serve/pages"
	"muster/internal/step/route/keys"
)

// route is one line of the table.
type route struct {
	// pattern is a method and a path, as http.ServeMux takes them.
	pattern string
	scope   keys.Scope
	// allPools refuses tokens that are confined to one pool. Other routes work
	// on request.pool, and must call request.allow for any other that they touch.
	allPools bool
	// page marks a route for browsers, which shows its errors as HTML.
	page bool
	// public opens the route to anyone when the thread is public.
	public bool
	// handle returns an error only if it has written nothing. See statusOf.
	handle func(http.ResponseWriter, *request) error

	// The rest is for the OpenAPI description, which has every route that is not a page.
	id, summary  string
	query        []string // keys of parameters
	takes, gives body
	// optional marks a request body that may be left out.
	optional bool
	status   int
}

// body is a media type, and for JSON the Go type that it is the encoding of.
type body struct {
	media string
	of    reflect.Type
}

func jsonOf[T any]() body { return body{"application/json", reflect.TypeFor[T]()} }

// gives completes a route that answers with JSON. Its description has answer's own type.
func gives[Reply any](status int, answer func(*request) (Reply, error), rt route) route {
	rt.status, rt.gives = status, jsonOf[Reply]()
	rt.handle = func(w http.ResponseWriter, r *request) error {
		reply, err := answer(r)
		if err != nil {
			return err
		}
		return writeJSON(w, status, reply)
	}
	return rt
}

// takes is gives for a route whose body is JSON too. That is bounded, and an unknown
// key is refused, since ignoring one could do something other than what was asked.
func takes[Body, Reply any](status int, answer func(*request, Body) (Reply, error), rt route) route {
	rt.takes = jsonOf[Body]()
	return gives(status, func(r *request) (none Reply, _ error) {
		var body Body
		decoder := json.NewDecoder(http.MaxBytesReader(nil, r.Body, maxBody))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&body); err != nil && (!rt.optional || r.ContentLength != 0) {
			return none, invalid.Errorf("the body is not the JSON that %s takes: %w", r.URL.Path, err)
		}
		return answer(r, body)
	}, rt)
}

func (s *server) routes() []route {
	const ok, created, accepted = http.StatusOK, http.StatusCreated, http.StatusAccepted
	var (
		text, backup = body{media: "text/plain"}, body{media: "application/vnd.sqlite3"}
		pool, filter = []string{"pool"}, []string{"pool", "kind", "by", "q", "since", "before", "after", "limit", "form"}
	)
	return []route{
		{pattern: "GET /sign-in", scope: anyone, page: true, handle: s.signInForm},
		{pattern: "POST /sign-in", scope: anyone, page: true, handle: s.signIn},
		{pattern: "POST /sign-out", scope: anyone, page: true, handle: s.signOut},
		{pattern: "GET /{$}", scope: keys.Read, page: true, handle: s.dashboard},
		{pattern: "GET /changes/new", scope: keys.Operate, page: true, handle: s.changeForm},
		{pattern: "POST /changes", scope: keys.Operate, page: true, handle: s.submitChange},
		{pattern: "GET /changes/{id}", scope: keys.Read, page: true, handle: s.changePage},
		{pattern: "GET /thread", scope: keys.Read, page: true, public: true, handle: s.getThread},
		{pattern: "GET /thread/{id}", scope: keys.Read, page: true, public: true, handle: s.getEntry},
		{pattern: "POST /thread/notes", scope: keys.Operate, page: true, handle: s.submitNote},

		gives(ok, s.status, route{pattern: "GET /api/status", scope: keys.Read,
			id: "getStatus", summary: "Each pool's health and load, and its replicas", query: pool}),
		{pattern: "GET /dashboard.json", scope: keys.Read, handle: s.dashboard,
			id: "getDashboard", summary: "The dashboard, which is the status", query: pool, status: ok, gives: jsonOf[api.Status]()},
		gives(ok, s.getConfig, route{pattern: "GET /api/config", scope: keys.Read,
			id: "getConfig", summary: "The settings in force, and where each came from", query: pool}),
		{pattern: "GET /metrics", scope: keys.Metrics, allPools: true, handle: s.metrics,
			id: "getMetrics", summary: "Prometheus metrics", status: ok, gives: text},
		// An engine may write prompts to its log, so reading the status is not enough.
		{pattern: "GET /api/logs/{replica}", scope: keys.Operate, handle: s.getLogs,
			id: "getLog", summary: "A child replica's output", query: []string{"pool", "lines", "follow"}, status: ok, gives: text},

		gives(ok, s.listChanges, route{pattern: "GET /api/changes", scope: keys.Read,
			id: "listChanges", summary: "Changes under way and lately ended", query: pool}),
		takes(accepted, s.begin, route{pattern: "POST /api/changes", scope: keys.Operate,
			id: "beginChange", summary: "Begin a change, named as its command is; add, reload and a new command or image need the scope admin"}),
		gives(ok, s.followChange, route{pattern: "GET /api/changes/{id}", scope: keys.Read,
			id: "followChange", summary: "A change's progress; with after, waits for a further line or the end", query: []string{"after"}}),
		takes(accepted, s.abortChange, route{pattern: "POST /api/changes/{id}/abort", scope: keys.Operate,
			id: "abortChange", summary: "Stop a change that is under way", optional: true}),
		takes(ok, s.plan, route{pattern: "POST /api/plan", scope: keys.Operate,
			id: "planChange", summary: "What a deploy or a rollback would do"}),

		{pattern: "GET /api/thread", scope: keys.Read, handle: s.getThread,
			id: "listEntries", summary: "A page of the thread, newest first, under the five steps", query: filter, status: ok, gives: jsonOf[pages.Thread]()},
		{pattern: "GET /thread.json", scope: keys.Read, public: true, handle: s.getThread,
			id: "getThreadPage", summary: "The same page, which a public thread gives to anyone", query: filter, status: ok, gives: jsonOf[pages.Thread]()},
		{pattern: "GET /api/thread/{id}", scope: keys.Read, handle: s.getEntry,
			id: "getEntry", summary: "One entry, and those that rest on it", query: []string{"form"}, status: ok, gives: jsonOf[pages.Entry]()},
		takes(created, s.addNote, route{pattern: "POST /api/notes", scope: keys.Operate,
			id: "addNote", summary: "Add a remark or a reply"}),
		takes(created, s.redact, route{pattern: "POST /api/thread/{id}/redact", scope: keys.Admin, allPools: true,
			id: "redactEntry", summary: "Remove an entry's content, visibly; why is required"}),
		// A backup holds what the public thread and a pool's token leave out.
		{pattern: "GET /api/backup", scope: keys.Admin, allPools: true, handle: s.backup,
			id: "getBackup", summary: "A consistent copy of the store", status: ok, gives: backup},
		{pattern: "POST /api/restore", scope: keys.Admin, allPools: true, handle: s.restore,
			id: "restoreBackup", summary: "Put a backup's thread in place", query: []string{"as", "why"}, takes: backup, status: created, gives: jsonOf[store.Entry]()},

		gives(ok, s.listTokens, route{pattern: "GET /api/tokens", scope: keys.Admin, allPools: true,
			id: "listTokens", summary: "Every token, without its secret"}),
		takes(created, s.createToken, route{pattern: "POST /api/tokens", scope: keys.Admin, allPools: true,
			id: "createToken", summary: "Make a token, whose secret is shown only now"}),
		takes(ok, s.revokeToken, route{pattern: "POST /api/tokens/{name}/revoke", scope: keys.Admin, allPools: true,
			id: "revokeToken", summary: "Revoke a token at once", optional: true}),
		takes(created, s.createLink, route{pattern: "POST /api/links", scope: keys.Read,
			id: "createLink", summary: "A one-time link that signs a browser in with this token", optional: true}),

		{pattern: "GET /api/openapi.json", scope: keys.Read, handle: s.getDescription,
			id: "getDescription", summary: "This description", status: ok, gives: body{media: "application/json"}},
	}
}

// parameters gives each query or path parameter's JSON type and meaning.
var parameters = map[string]struct{ kind, meaning string }{
	"pool":    {"string", "One pool's name"},
	"kind":    {"string", "Kinds of entry, with commas"},
	"by":      {"string", "A credential or a declared name"},
	"q":       {"string", "Text in the summary or the reason"},
	"since":   {"string", "A time ago (7d), a day in UTC, or an RFC 3339 time"},
	"before":  {"integer", "Only entries with a lower id"},
	"after":   {"integer", "The last entry's id, or the count of progress lines, already seen"},
	"limit":   {"integer", "Entries on the page: 50 unless given, at most 500"},
	"form":    {"string", "public leaves out addresses, paths and environment"},
	"lines":   {"integer", "Only the last so many lines"},
	"follow":  {"boolean", "Keep the reply open, and send lines as they come"},
	"as":      {"string", "The person or agent acting"},
	"why":     {"string", "The reason, kept in the thread"},
	"id":      {"string", "The entry's number, or the change's id"},
	"name":    {"string", "The token's name"},
	"replica": {"string", "The replica's name"},
}
