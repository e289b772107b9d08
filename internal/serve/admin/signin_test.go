package admin

import (
	"crypto/sha256"
	"encoding/base64"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/step/route/keys"
)

func TestALinkSignsOneBrowserInUntilItSignsOut(t *testing.T) {
	p := newPort(t, Options{})
	open := "GET " + SignInLink(p.Guard, "", "Alice")
	p.call("HEAD" + open[3:]).want(http.StatusUnauthorized) // a link checker does not use it up
	first := p.call(open).want(http.StatusOK, "about chat", "!sign-in=")
	if set := first.Header().Get("Set-Cookie"); !strings.Contains(set, "HttpOnly") || !strings.Contains(set, "SameSite=Strict") || strings.Contains(set, "mst_") {
		t.Errorf("Set-Cookie: %s", set)
	}
	session := first.cookie()
	p.call(open).want(http.StatusUnauthorized, "already used", `name="next" value="/thread"`)
	p.call(open, session).want(http.StatusOK, "about chat")

	p.call("POST /thread/notes reply_to=2&text=agreed", session, fromOwnPage).want(http.StatusSeeOther)
	p.call("GET /api/thread/3", session).want(http.StatusOK, `"pool":"embed"`, `"credential":"owner","declared":"Alice"`)
	p.call("POST /api/links", session, fromOwnPage).want(http.StatusForbidden)
	p.call("POST /sign-out", session, fromOwnPage).want(http.StatusSeeOther)
	p.call("GET /", session).want(http.StatusUnauthorized, "session has ended")
}

func TestAPastedTokenLeadsOnOnlyToThisPort(t *testing.T) {
	p := newPort(t, Options{})
	token := p.token(keys.Grant{Name: "tv", Scopes: []keys.Scope{keys.Read}})
	for next, want := range map[string]string{
		"/thread?kind=drill": "/thread?kind=drill", "//elsewhere.test": "/", `/\elsewhere.test`: "/", "https://elsewhere.test": "/", "/\t/elsewhere.test": "/",
	} {
		r := p.call("POST /sign-in "+url.Values{"token": {" " + token + "\n"}, "next": {next}}.Encode(), fromOwnPage).want(http.StatusSeeOther)
		if got := r.Header().Get("Location"); got != want {
			t.Errorf("next=%q leads to %q", next, got)
		}
		p.call("GET /", r.cookie()).want(http.StatusOK, "chat-1", "!/changes/new")
	}
	p.call("POST /sign-in token=nope&next=/thread").want(http.StatusUnauthorized, "not known here", `value="/thread"`, "!nope")
	p.call("POST /sign-in token="+p.token(keys.Grant{Name: "app", Scopes: []keys.Scope{keys.Infer}})).want(http.StatusForbidden, "needs the scope read")
	if set := p.call("POST /sign-in token="+token, header{"X-Forwarded-Proto", "https"}).Header().Get("Set-Cookie"); !strings.Contains(set, "Secure") {
		t.Errorf("behind TLS, Set-Cookie: %s", set)
	}
}

func TestTheDashboardChangesAPoolOnlyFromItsOwnPagesAndWithAReason(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPort(t, Options{})
		session := p.call("GET " + SignInLink(p.Guard, "", "Alice")).cookie()
		const drain = "POST /changes action=drain&pool=chat&replica=chat-1"
		for _, from := range []header{{}, {"Sec-Fetch-Site", "cross-site"}, {"Sec-Fetch-Site", "same-site"}, {"Origin", "http://127.0.0.1:3000"}, {"Origin", "null"}} {
			p.call(drain+"&why=x", session, from).want(http.StatusForbidden)
		}
		p.call("POST /sign-in token="+p.Guard.OwnerKey(), header{"Sec-Fetch-Site", "cross-site"}).want(http.StatusForbidden)
		p.call(drain, session, fromOwnPage).want(http.StatusBadRequest, "needs its reason")
		p.call("POST /changes action=deploy&pool=chat&why=x", session, fromOwnPage).want(http.StatusBadRequest)
		p.call("POST /changes action=scale&pool=chat&count=many&why=x", session, fromOwnPage).want(http.StatusBadRequest, "count")
		p.call("GET /changes/new?action=drain&pool=chat&replica=gone", session).want(http.StatusNotFound)
		p.call("GET /changes/new?action=drain&pool=chat&replica=chat-1", session).want(http.StatusOK, "cannot spare a replica")
		if begun := p.Changes.List(); len(begun) != 0 {
			t.Fatalf("began %+v", begun)
		}

		begun := p.call(drain+"&why=kernel+update", session, header{"Origin", "http://127.0.0.1:8081"}).want(http.StatusSeeOther)
		synctest.Wait()
		p.call("GET "+begun.Header().Get("Location"), session).want(http.StatusOK, "Did drain chat-1", "Alice (declared) as owner: kernel update", "!<script")
	})
}

func TestAPageCannotRebindItsNameToThePort(t *testing.T) {
	p := newPort(t, Options{PublicThread: true, Hosts: []string{"Muster.Example.test"}})
	owner, rebound, onNetwork := bearer(p.Guard.OwnerKey()), header{"Host", "rebound.test:8081"}, header{"Local", "192.0.2.1"}
	for _, host := range []string{"localhost:8081", "[::1]:8081", "192.0.2.1", "muster.example.test.:443"} {
		p.call("GET /thread", header{"Host", host}).want(http.StatusOK)
	}
	p.call("GET /thread", rebound).want(http.StatusForbidden, "--admin-host rebound.test")
	p.call("GET /thread", rebound, onNetwork).want(http.StatusForbidden)
	p.call("GET /sign-in", rebound, onNetwork, bearer("mst_WRONG")).want(http.StatusForbidden)
	p.call("GET /thread", rebound, onNetwork, bearer("mst_WRONG")).want(http.StatusUnauthorized)
	p.call("GET /metrics", rebound, owner).want(http.StatusForbidden)
	p.call("GET /metrics", header{"Host", "muster.default.svc"}, onNetwork, owner).want(http.StatusOK)
}

func TestRepeatedFailuresAreSlowedAndLockNobodyOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, wrong := newPort(t, Options{}), bearer("mst_WRONG")
		for range freeFailures {
			p.call("GET /api/status", wrong).want(http.StatusUnauthorized)
		}
		began := time.Now()
		for _, r := range []reply{p.call("GET /api/status", wrong), p.call("POST /sign-in token=x"), p.call("GET /thread?sign-in=x")} {
			if r.want(http.StatusTooManyRequests).Header().Get("Retry-After") == "" {
				t.Errorf("%s has no Retry-After", r.line)
			}
		}
		p.call("GET /api/status").want(http.StatusUnauthorized)
		p.call("GET /api/status", bearer(p.Guard.OwnerKey())).want(http.StatusOK)
		if waited := time.Since(began); waited != 3*failureDelay {
			t.Errorf("three failures past the limit took %s", waited)
		}
		time.Sleep(failureCost)
		p.call("GET /api/status", wrong).want(http.StatusUnauthorized)
	})
}

func TestThePolicyAllowsExactlyThePagesOwnStyleAndScript(t *testing.T) {
	p := newPort(t, Options{})
	r := p.call("GET /", bearer(p.Guard.OwnerKey())).want(http.StatusOK, "! style=", "! onclick=")
	policy := r.Header().Get("Content-Security-Policy")
	inline := regexp.MustCompile(`(?s)<(style|script)>(.*?)</`).FindAllStringSubmatch(r.Body.String(), -1)
	for _, found := range inline {
		sum := sha256.Sum256([]byte(found[2]))
		if !strings.Contains(policy, found[1]+"-src 'sha256-"+base64.StdEncoding.EncodeToString(sum[:])+"';") {
			t.Errorf("the policy would block the page's %s", found[1])
		}
	}
	if len(inline) != 2 || !strings.HasPrefix(policy, "default-src 'none'") || strings.Contains(policy, "unsafe") {
		t.Errorf("%d inline blocks under the policy %s", len(inline), policy)
	}
}
