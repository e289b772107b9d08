package admin

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"muster/internal/serve/pages"
	"muster/internal/step/route/keys"
)

// guarded puts every check in front of a route.
func (s *server) guarded(rt route) http.HandlerFunc {
	return func(w http.ResponseWriter, plain *http.Request) {
		setHeaders(w.Header())
		r := &request{Request: plain, pool: plain.URL.Query().Get("pool")}
		err := s.admit(w, r, rt)
		if err == nil {
			err = rt.handle(w, r)
		}
		if err != nil {
			s.fail(w, r, rt.page, err)
		}
	}
}

func setHeaders(h http.Header) {
	h.Set("Content-Security-Policy", pages.ContentSecurityPolicy)
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("X-Frame-Options", "DENY")
	h.Set("Cross-Origin-Resource-Policy", "same-origin")
	h.Set("Referrer-Policy", "same-origin") // no-referrer would blank the Origin of the port's own forms
	h.Set("Cache-Control", "no-store")
}

func (s *server) admit(w http.ResponseWriter, r *request, rt route) error {
	if err := s.checkHost(r.Request, rt); err != nil {
		return err
	}
	if err := s.crossSite.Check(r.Request); err != nil {
		return errCrossSite
	}
	if rt.scope == anyone {
		return nil
	}
	err := s.identify(w, r, rt)
	if err == nil {
		err = authorize(r, rt)
	}
	// A stranger, or a browser whose session has ended, still gets what is public.
	if rt.public && s.PublicThread && (errors.Is(err, keys.ErrMissing) || errors.Is(err, keys.ErrSessionEnded) || errors.Is(err, keys.ErrLinkUsed)) {
		return nil
	}
	return err
}

var errCrossSite = fmt.Errorf("%w: the request did not come from this port's own pages; a program should send `Authorization: Bearer TOKEN`", keys.ErrForbidden)

func authorize(r *request, rt route) error {
	if rt.scope == "" {
		return fmt.Errorf("%w: the route declares no scope", keys.ErrForbidden)
	}
	if rt.allPools {
		return r.allow(rt.scope, "")
	}
	r.pool = cmp.Or(r.pool, r.visitor.Pool)
	return r.allow(rt.scope, r.pool)
}

// bearerToken ignores other schemes, such as the password of a proxy in front.
func bearerToken(r *http.Request) string {
	scheme, secret, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(secret)
}

// identify sets r.visitor from a bearer token, a sign-in link or a cookie.
func (s *server) identify(w http.ResponseWriter, r *request, rt route) error {
	if secret := bearerToken(r.Request); secret != "" {
		credential, err := s.Guard.Identify(secret)
		r.visitor.Credential = credential
		return s.failures.count(w, r.Request, err)
	}
	absent := keys.ErrMissing
	if code := r.URL.Query().Get(linkParameter); code != "" && rt.page && r.Method == http.MethodGet {
		visitor, err := s.Guard.Redeem(code)
		if err == nil {
			s.startSession(w, r, visitor)
			return nil
		}
		absent = err // a reload of the link's page has its cookie by now
	}
	cookie, err := r.Cookie(cookieName(r.Request))
	if err != nil {
		return s.failures.count(w, r.Request, absent)
	}
	// The standard check passes a request with neither header, as from curl. A
	// cookie is sent without its owner's say, so it needs the browser's word.
	reads := r.Method == http.MethodGet || r.Method == http.MethodHead
	if !reads && r.Header.Get("Sec-Fetch-Site") == "" && r.Header.Get("Origin") == "" {
		return errCrossSite
	}
	visitor, err := s.Guard.Session(cookie.Value)
	if err == nil {
		r.visitor = visitor
	}
	return err
}
