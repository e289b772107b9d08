package admin

import (
	"net/http"
	"reflect"

	"muster/internal/config"
	"muster/internal/record/change"
	"muster/internal/record/store"
	"muster/internal/serve/api"
	"muster/internal/serve/pages"
	"muster/internal/step/drain"
	"muster/internal/step/route/keys"
)

// operation is what the OpenAPI description says of a route, beyond what the
// route table knows. Every route that is not a browser's page has one.
type operation struct {
	id, summary string
	query       []string // keys of parameters
	takes       body
	// optional marks a request body that may be left out.
	optional bool
	status   int
	gives    body
}

// body is a media type, and for JSON the Go type that it is the encoding of.
type body struct {
	media string
	of    reflect.Type
}

func jsonOf[T any]() body { return body{"application/json", reflect.TypeFor[T]()} }

// problem is the body of every error.
type problem struct {
	Error string `json:"error"`
}

func operations() map[string]operation {
	const ok, created, accepted = http.StatusOK, http.StatusCreated, http.StatusAccepted
	var (
		text, backup = body{media: "text/plain"}, body{media: "application/vnd.sqlite3"}
		entry, view  = jsonOf[store.Entry](), jsonOf[change.View]()
		by           = jsonOf[api.By]()
		pool, filter = []string{"pool"}, []string{"pool", "kind", "by", "q", "since", "before", "after", "limit", "form"}
	)
	return map[string]operation{
		"GET /api/status":     {id: "getStatus", summary: "Each pool's health and load, and its replicas", query: pool, status: ok, gives: jsonOf[api.Status]()},
		"GET /dashboard.json": {id: "getDashboard", summary: "The dashboard, which is the status", query: pool, status: ok, gives: jsonOf[api.Status]()},
		"GET /api/config":     {id: "getConfig", summary: "The settings in force, and where each came from", query: pool, status: ok, gives: jsonOf[config.InForce]()},
		"GET /metrics":        {id: "getMetrics", summary: "Prometheus metrics", status: ok, gives: text},
		"GET /api/logs/{replica}": {id: "getLog", summary: "A child replica's output",
			query: []string{"pool", "lines", "follow"}, status: ok, gives: text},

		"GET /api/changes": {id: "listChanges", summary: "Changes under way and lately ended", query: pool, status: ok, gives: jsonOf[api.ChangeList]()},
		"POST /api/changes": {id: "beginChange", summary: "Begin a change, named as its command is; add, reload and a new command or image need the scope admin",
			takes: jsonOf[change.Request](), status: accepted, gives: view},
		"GET /api/changes/{id}": {id: "followChange", summary: "A change's progress; with after, waits for a further line or the end",
			query: []string{"after"}, status: ok, gives: view},
		"POST /api/changes/{id}/abort": {id: "abortChange", summary: "Stop a change that is under way",
			takes: jsonOf[api.AbortRequest](), optional: true, status: accepted, gives: view},
		"POST /api/plan": {id: "planChange", summary: "What a deploy or a rollback would do", takes: jsonOf[change.Request](), status: ok, gives: jsonOf[drain.Plan]()},

		"GET /api/thread":      {id: "listEntries", summary: "A page of the thread, newest first, under the five steps", query: filter, status: ok, gives: jsonOf[pages.Thread]()},
		"GET /thread.json":     {id: "getThreadPage", summary: "The same page, which a public thread gives to anyone", query: filter, status: ok, gives: jsonOf[pages.Thread]()},
		"GET /api/thread/{id}": {id: "getEntry", summary: "One entry, and those that rest on it", query: []string{"form"}, status: ok, gives: jsonOf[pages.Entry]()},
		"POST /api/notes":      {id: "addNote", summary: "Add a remark or a reply", takes: jsonOf[api.NoteRequest](), status: created, gives: entry},
		"POST /api/thread/{id}/redact": {id: "redactEntry", summary: "Remove an entry's content, visibly; why is required",
			takes: by, status: created, gives: entry},
		"GET /api/backup":   {id: "getBackup", summary: "A consistent copy of the store", status: ok, gives: backup},
		"POST /api/restore": {id: "restoreBackup", summary: "Put a backup's thread in place", query: []string{"as", "why"}, takes: backup, status: created, gives: entry},

		"GET /api/tokens":  {id: "listTokens", summary: "Every token, without its secret", status: ok, gives: jsonOf[api.TokenList]()},
		"POST /api/tokens": {id: "createToken", summary: "Make a token, whose secret is shown only now", takes: jsonOf[api.TokenRequest](), status: created, gives: jsonOf[keys.Issued]()},
		"POST /api/tokens/{name}/revoke": {id: "revokeToken", summary: "Revoke a token at once",
			takes: by, optional: true, status: ok, gives: jsonOf[store.Token]()},
		"POST /api/links": {id: "createLink", summary: "A one-time link that signs a browser in with this token",
			takes: by, optional: true, status: created, gives: jsonOf[api.Link]()},

		"GET /api/openapi.json": {id: "getDescription", summary: "This description", status: ok, gives: body{media: "application/json"}},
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
