package admin

import (
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/base/unit"
	"muster/internal/record/change"
	"muster/internal/record/store"
	"muster/internal/step/route/keys"
)

// Who may pass, written out apart from the table and the rules that it checks.
// A name with "@" is a token confined to pool chat.
const (
	everybody   = "everybody"
	scrapers    = "metrics read operate admin owner"
	readers     = "read operate admin owner read@ operate@ admin@"
	operators   = "operate admin owner operate@ admin@"
	admins      = "admin owner"
	readersOrIf = readers + " public"
)

var whoMayPass = map[string]string{
	"GET /sign-in": everybody, "POST /sign-in": everybody, "POST /sign-out": everybody,

	"GET /thread": readersOrIf, "GET /thread.json": readersOrIf, "GET /thread/{id}": readersOrIf,
	"GET /api/thread": readers, "GET /api/thread/{id}": readers,
	"POST /thread/notes": operators, "POST /api/notes": operators,

	"GET /{$}": readers, "GET /dashboard.json": readers, "GET /changes/{id}": readers,
	"GET /changes/new": operators, "POST /changes": operators,

	"GET /api/status": readers, "GET /api/config": readers, "GET /api/changes": readers, "GET /api/changes/{id}": readers,
	"POST /api/changes": operators, "POST /api/changes/{id}/abort": operators, "POST /api/plan": operators, "GET /api/logs/{replica}": operators,

	"POST /api/links": readers,
	"GET /api/tokens": admins, "POST /api/tokens": admins, "POST /api/tokens/{name}/revoke": admins,
	"POST /api/thread/{id}/redact": admins, "GET /api/backup": admins, "POST /api/restore": admins,

	"GET /metrics": scrapers, "GET /api/openapi.json": readers,
}

func TestEveryRouteWithEveryCredential(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPort(t, Options{})
		secrets := map[string]string{
			"owner": p.Guard.OwnerKey(), "synthetic": p.Guard.SyntheticKey(),
			"expired": p.token(keys.Grant{Name: "expired", Scopes: keys.Scopes(), ExpiresIn: unit.Seconds(time.Second)}),
			"revoked": p.token(keys.Grant{Name: "revoked", Scopes: keys.Scopes()}),
		}
		for _, scope := range keys.Scopes() {
			secrets[string(scope)] = p.token(keys.Grant{Name: string(scope), Scopes: []keys.Scope{scope}})
			secrets[string(scope)+"@"] = p.token(keys.Grant{Name: string(scope) + ".chat", Scopes: []keys.Scope{scope}, Pool: "chat"})
		}
		callers := map[string]header{"nobody": {}, "stranger": bearer("mst_WRONG")}
		for name, secret := range secrets {
			callers[name] = bearer(secret)
			callers[name+" by cookie"] = header{"Cookie", "muster_session_8081=" + p.Guard.NewSession(keys.Visitor{Credential: must(p.Guard.Identify(secret))})}
		}
		must(p.Guard.RevokeToken(t.Context(), store.Muster, "", "revoked"))
		time.Sleep(time.Second)

		// The handlers are replaced, so that a 2xx can only mean "let through".
		routes := p.routes()
		for i := range routes {
			routes[i].handle = func(http.ResponseWriter, *request) error { return nil }
		}
		p.handler = p.server.handler(routes)
		if len(routes) != len(whoMayPass) {
			t.Errorf("whoMayPass has %d routes, and the port %d", len(whoMayPass), len(routes))
		}
		for _, p.PublicThread = range []bool{false, true} {
			for _, rt := range routes {
				for _, caller := range slices.Sorted(maps.Keys(callers)) {
					time.Sleep(failureCost) // no caller is slowed for an earlier one's failure
					walk(p, rt.pattern, caller, callers[caller])
				}
			}
		}
	})
}

func walk(p *port, pattern, caller string, credential header) {
	name, _, _ := strings.Cut(caller, " ")
	allowed := strings.Fields(whoMayPass[pattern])
	want := http.StatusForbidden
	switch {
	case slices.Contains(allowed, name), slices.Contains(allowed, everybody), name == "nobody" && p.PublicThread && slices.Contains(allowed, "public"):
		want = http.StatusOK
	case slices.Contains([]string{"nobody", "stranger", "expired", "revoked"}, name):
		want = http.StatusUnauthorized
	}
	line, asJSON := strings.NewReplacer("{$}", "", "{", "", "}", "").Replace(pattern), header{"Accept", "application/json"}
	if got := p.call(line, credential, fromOwnPage, asJSON).Code; got != want {
		p.t.Errorf("%s as %s (public thread: %v): %d, want %d", pattern, caller, p.PublicThread, got, want)
	}
	if strings.HasSuffix(name, "@") && whoMayPass[pattern] != everybody {
		p.call(line+"?pool=embed", credential, fromOwnPage, asJSON).want(http.StatusForbidden)
	}
}

func TestARouteWithoutAScopeIsDeniedToAll(t *testing.T) {
	p := newPort(t, Options{PublicThread: true})
	p.handler = p.server.handler([]route{{pattern: "GET /forgotten", handle: func(http.ResponseWriter, *request) error { return nil }}})
	owner := bearer(p.Guard.OwnerKey())
	p.call("GET /forgotten", owner).want(http.StatusForbidden, "declares no scope")
	p.call("GET /forgotten").want(http.StatusUnauthorized)
	p.call("GET /v1/models").want(http.StatusUnauthorized)
	p.call("GET /v1/models", owner).want(http.StatusNotFound, "listen port")
}

func TestATokenForOnePoolReachesNoOtherThroughABodyOrAnID(t *testing.T) {
	p := newPort(t, Options{})
	chat := bearer(p.token(keys.Grant{Name: "team", Scopes: []keys.Scope{keys.Admin}, Pool: "chat"}))
	for _, page := range []string{"/", "/thread", "/api/thread", "/dashboard.json"} {
		p.call("GET "+page, chat).want(http.StatusOK, "chat", "!embed")
	}
	p.call("GET /thread/2", chat).want(http.StatusNotFound)
	p.call(`POST /api/notes {"pool":"embed","text":"x"}`, chat).want(http.StatusForbidden)
	p.call(`POST /api/notes {"reply_to":2,"text":"x"}`, chat).want(http.StatusBadRequest, "!embed")
	p.call("POST /changes action=drain&pool=embed&replica=embed-1&why=x", chat).want(http.StatusForbidden)
	p.call(`POST /api/notes {"text":"x","as":"Bo"}`, chat).want(http.StatusCreated, `"pool":"chat"`, `"credential":"team","declared":"Bo"`)
}

func TestThePublicThreadHidesAddressesEvenFromItsSearch(t *testing.T) {
	p := newPort(t, Options{PublicThread: true})
	for _, page := range []string{"/thread", "/thread.json", "/thread/1", "/thread/1.json"} {
		p.call("GET "+page).want(http.StatusOK, "about chat at [address]", "!10.1.2.3", "!<textarea")
		p.call("GET "+page, bearer(p.Guard.OwnerKey())).want(http.StatusOK, "about chat at 10.1.2.3")
	}
	p.call("GET /thread.json?q=10.1").want(http.StatusOK, `"entries":[]`)
	p.call("GET /thread", header{"Cookie", "muster_session_8081=from-before-a-restart"}).want(http.StatusOK, "[address]")
	p.call("GET /thread?before=x").want(http.StatusBadRequest, "whole number")
	p.Store.Close()
	p.call("GET /thread").want(http.StatusInternalServerError, "cannot be read now", "!sql")
}

func TestARedactedReasonIsNotServedWithItsChange(t *testing.T) {
	p := newPort(t, Options{})
	owner := bearer(p.Guard.OwnerKey())
	drain := func(why string) []string {
		begun := must(p.Changes.Begin(change.New(store.Actor{Credential: store.Owner, Declared: why}, change.Request{Action: change.Drain, Pool: "chat", Why: why})))
		must(p.Changes.Follow(t.Context(), begun.ID, 0))
		return []string{"/api/changes", "/api/changes/" + begun.ID, "/api/changes/" + begun.ID + "?after=0", "/changes/" + begun.ID}
	}
	leaking := drain("hunter2")
	for _, path := range leaking {
		p.call("GET "+path, owner).want(http.StatusOK, "hunter2")
	}
	p.call(`POST /api/thread/1/redact {"why":"held a password"}`, owner).want(http.StatusCreated)
	for _, path := range leaking {
		p.call("GET "+path, owner).want(http.StatusOK, "has been redacted", "!hunter2")
	}
	for _, path := range drain("new kernel") {
		p.call("GET "+path, owner).want(http.StatusOK, "new kernel")
	}
}
