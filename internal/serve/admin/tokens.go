package admin

import (
	"net/http"

	"muster/internal/record/store"
	"muster/internal/serve/api"
	"muster/internal/step/route/keys"
)

func (s *server) tokenRoutes() []route {
	return []route{
		{pattern: "GET /api/tokens", scope: keys.Admin, allPools: true, handle: s.listTokens},
		{pattern: "POST /api/tokens", scope: keys.Admin, allPools: true, handle: s.createToken},
		{pattern: "POST /api/tokens/{name}/revoke", scope: keys.Admin, allPools: true, handle: s.revokeToken},
		{pattern: "POST /api/links", scope: keys.Read, handle: s.createLink},
	}
}

func (s *server) listTokens(w http.ResponseWriter, r *request) error {
	tokens, err := s.Store.Tokens(r.Context())
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, api.TokenList{Tokens: append([]store.Token{}, tokens...)})
}

func (s *server) createToken(w http.ResponseWriter, r *request) error {
	req, err := readJSON[api.TokenRequest](w, r)
	if err != nil {
		return err
	}
	if req.Pool != "" {
		if _, err := s.Control.Config().Pool(req.Pool); err != nil {
			return err
		}
	}
	issued, err := s.Guard.CreateToken(r.Context(), r.actor(req.As), req.Why, req.Grant)
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusCreated, issued)
}

func (s *server) revokeToken(w http.ResponseWriter, r *request) error {
	by, err := readBy(w, r)
	if err != nil {
		return err
	}
	token, err := s.Guard.RevokeToken(r.Context(), r.actor(by.As), by.Why, r.PathValue("name"))
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, token)
}

// createLink lets a caller sign a browser in with the caller's own credential.
func (s *server) createLink(w http.ResponseWriter, r *request) error {
	by, err := readBy(w, r)
	if err != nil {
		return err
	}
	// Else a session could renew itself for ever.
	if bearerToken(r.Request) == "" {
		return failf(http.StatusForbidden, "a sign-in link is made with a token, not from a browser's session")
	}
	visitor, err := newVisitor(r.visitor.Credential, by.As)
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusCreated, api.Link{Path: linkPath(s.Guard, visitor)})
}

// readBy reads a body that says only who acts and why, and so may be left out.
func readBy(w http.ResponseWriter, r *request) (api.By, error) {
	if r.ContentLength == 0 {
		return api.By{}, nil
	}
	return readJSON[api.By](w, r)
}
