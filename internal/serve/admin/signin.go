package admin

import (
	"errors"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"muster/internal/base/invalid"
	"muster/internal/record/store"
	"muster/internal/serve/pages"
	"muster/internal/step/route/keys"
)

// linkParameter carries a one-time code. The page that it is on is served at
// once rather than by a redirect, on which a browser that followed the link
// from another site would hold back the strict cookie.
const linkParameter = "sign-in"

// SignInLink returns a link that opens the thread and signs one browser in as
// the owner, once. adminURL is like "http://127.0.0.1:8081", and declared is
// the name under which that browser's changes are recorded.
func SignInLink(guard *keys.Guard, adminURL, declared string) string {
	return strings.TrimSuffix(adminURL, "/") + linkPath(guard, keys.Owner(declared))
}

func linkPath(guard *keys.Guard, v keys.Visitor) string {
	return "/thread?" + linkParameter + "=" + guard.NewLinkCode(v)
}

func (s *server) signInForm(w http.ResponseWriter, r *request) error {
	return s.show(w, r, http.StatusOK, pages.SignIn{Next: "/"})
}

// signInPage is the form that a browser gets in place of a page.
func signInPage(r *request, cause error) pages.SignIn {
	form := pages.SignIn{Next: r.PostForm.Get("next")}
	if r.Method == http.MethodGet {
		query := r.URL.Query()
		query.Del(linkParameter)
		form.Next = (&url.URL{Path: r.URL.Path, RawQuery: query.Encode()}).String()
	}
	if !errors.Is(cause, keys.ErrMissing) {
		form.Problem = strings.TrimPrefix(cause.Error(), keys.ErrUnauthorized.Error()+": ")
	}
	return form
}

// ownPath matches a path on this port, and no URL that a browser would take elsewhere.
var ownPath = regexp.MustCompile(`^/([a-z][\w./?&=%+-]*|\?[\w.&=%+-]*)?$`)

func (s *server) signIn(w http.ResponseWriter, r *request) error {
	form, err := readForm(w, r)
	if err != nil {
		return err
	}
	credential, err := s.Guard.Identify(strings.TrimSpace(form.Get("token")))
	if err != nil {
		return s.failures.count(w, r.Request, err)
	}
	if err := credential.Allow(keys.Read, credential.Pool); err != nil {
		return err
	}
	visitor, err := newVisitor(credential, form.Get("name"))
	if err != nil {
		return err
	}
	s.startSession(w, r, visitor)
	next := form.Get("next")
	if !ownPath.MatchString(next) {
		next = "/"
	}
	http.Redirect(w, r.Request, next, http.StatusSeeOther)
	return nil
}

func newVisitor(credential keys.Credential, name string) (keys.Visitor, error) {
	if len(name) > store.MaxName {
		return keys.Visitor{}, invalid.Errorf("the name is longer than %d bytes; give a shorter one", store.MaxName)
	}
	return keys.Visitor{Credential: credential, Declared: strings.TrimSpace(name)}, nil
}

func (s *server) signOut(w http.ResponseWriter, r *request) error {
	s.endSession(r)
	setCookie(w, r, "", -1)
	http.Redirect(w, r.Request, "/sign-in", http.StatusSeeOther)
	return nil
}

func (s *server) startSession(w http.ResponseWriter, r *request, v keys.Visitor) {
	s.endSession(r)
	r.visitor = v
	setCookie(w, r, s.Guard.NewSession(v), int(keys.SessionLife.Seconds()))
}

func (s *server) endSession(r *request) {
	if cookie, err := r.Cookie(cookieName(r.Request)); err == nil {
		s.Guard.EndSession(cookie.Value)
	}
}

func setCookie(w http.ResponseWriter, r *request, value string, maxAge int) {
	http.SetCookie(w, &http.Cookie{
		Name: cookieName(r.Request), Value: value, Path: "/", MaxAge: maxAge,
		HttpOnly: true, SameSite: http.SameSiteStrictMode,
		Secure: r.TLS != nil || r.Header.Get("X-Forwarded-Proto") == "https",
	})
}

// cookieName holds the port, since cookies do not tell two servers on one host apart.
func cookieName(r *http.Request) string {
	if _, port, err := net.SplitHostPort(r.Host); err == nil {
		return "muster_session_" + port
	}
	return "muster_session"
}

func readForm(w http.ResponseWriter, r *request) (url.Values, error) {
	r.Body = http.MaxBytesReader(w, r.Body, maxBody)
	if err := r.ParseForm(); err != nil {
		return nil, invalid.Errorf("the form cannot be read: %w", err)
	}
	return r.PostForm, nil
}
