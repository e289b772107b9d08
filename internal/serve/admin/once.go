package admin

import (
	"crypto/sha256"
	"net/http"
	"net/url"
	"sync"
)

// rememberedForms bounds the forms whose second sending is recognised.
const rememberedForms = 256

// sentForms makes a form that is sent twice, as by a double click, act once.
// Each showing of a form has its own value in the field "once".
type sentForms struct {
	mu     sync.Mutex
	recent []*sentForm // oldest first
}

type sentForm struct {
	digest [sha256.Size]byte
	// mu is held while the form acts, and leadsTo is set once it has.
	mu      sync.Mutex
	leadsTo string
}

func (s *sentForms) find(digest [sha256.Size]byte) *sentForm {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, sent := range s.recent {
		if sent.digest == digest {
			return sent
		}
	}
	sent := &sentForm{digest: digest}
	s.recent = append(s.recent[max(len(s.recent)+1-rememberedForms, 0):], sent)
	return sent
}

// once calls act unless this very form has acted already, and redirects to the
// page that act named. If act names none, it has answered by itself.
func (s *sentForms) once(w http.ResponseWriter, r *request, form url.Values, act func() (leadsTo string, err error)) (err error) {
	sent := new(sentForm)
	if form.Get("once") != "" {
		sent = s.find(sha256.Sum256([]byte(r.visitor.ID + " " + r.URL.Path + "?" + form.Encode())))
	}
	sent.mu.Lock()
	defer sent.mu.Unlock()
	if sent.leadsTo == "" {
		sent.leadsTo, err = act()
	}
	if sent.leadsTo != "" {
		http.Redirect(w, r.Request, sent.leadsTo, http.StatusSeeOther)
	}
	return err
}
