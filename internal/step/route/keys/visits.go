package keys

import "time"

// Visits are the sign-in links and the browsers' sessions, for the process that takes over.
type Visits struct {
	Links    []Visit `json:"links,omitempty"`
	Sessions []Visit `json:"sessions,omitempty"`
}

// Visit is one link or session, without its secret.
type Visit struct {
	Hash       hash      `json:"hash"`
	Credential string    `json:"credential"`
	Declared   string    `json:"declared,omitempty"`
	Expires    time.Time `json:"expires"`
}

// Visits returns those that are open.
func (g *Guard) Visits() Visits { return Visits{g.links.list(), g.sessions.list()} }

// SetVisits replaces them with another process's.
func (g *Guard) SetVisits(v Visits) {
	g.links.replace(v.Links)
	g.sessions.replace(v.Sessions)
}

func (p *passes) list() (visits []Visit) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for h, held := range p.held {
		visits = append(visits, Visit{h, held.credentialID, held.declared, held.expires})
	}
	return visits
}

func (p *passes) replace(visits []Visit) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.held = map[hash]pass{}
	for _, v := range visits {
		p.held[v.Hash] = pass{v.Credential, v.Declared, v.Expires}
	}
}
