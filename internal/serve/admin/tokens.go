package admin

import (
	"net/http"

	"muster/internal/record/store"
	"muster/internal/serve/api"
	"muster/internal/step/route/keys"
)

func (s *server) listTokens(r *request) (api.TokenList, error) {
	tokens, err := s.Store.Tokens(r.Context())
	return api.TokenList{Tokens: append([]store.Token{}, tokens...)}, err
}

func (s *server) createToken(r *request, req api.TokenRequest) (keys.Issued, error) {
	if _, err := s.Control.Config().Pool(req.Pool); err != nil && req.Pool != "" {
		return keys.Issued{}, err
	}
	return s.Guard.CreateToken(r.Context(), r.actor(req.As), req.Why, req.Grant)
}

func (s *server) revokeToken(r *request, by api.By) (store.Token, error) {
	return s.Guard.RevokeToken(r.Context(), r.actor(by.As), by.Why, r.PathValue("name"))
}

// createLink lets a caller sign a browser in with the caller's own credential.
func (s *server) createLink(r *request, by api.By) (api.Link, error) {
	// Else a session could renew itself for ever.
	if bearerToken(r.Request) == "" {
		return api.Link{}, failf(http.StatusForbidden, "a sign-in link is made with a token, not from a browser's session")
	}
	visitor, err := newVisitor(r.visitor.Credential, by.As)
	if err != nil {
		return api.Link{}, err
	}
	return api.Link{Path: linkPath(s.Guard, visitor)}, nil
}
