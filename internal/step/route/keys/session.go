package keys

import (
	"crypto/rand"
	"fmt"
	"sync"
	"time"

	"muster/internal/record/store"
)

const (
	// LinkLife is how long an unused sign-in link works.
	LinkLife = time.Hour
	// SessionLife is how long a browser stays signed in.
	SessionLife = 12 * time.Hour
	// maxPasses bounds one credential's unused links, and its sessions. The
	// bound is per credential so that nobody can push out another's.
	maxPasses = 64
)

// Refusals of a browser's link or cookie.
var (
	ErrLinkUsed     = fmt.Errorf("%w: the sign-in link was already used or has expired; `muster link` prints a new one", ErrUnauthorized)
	ErrSessionEnded = fmt.Errorf("%w: the session has ended; sign in again", ErrUnauthorized)
)

// Visitor is a browser's credential, with the name that its user declared.
type Visitor struct {
	Credential
	Declared string
}

// Owner returns the owner as a visitor.
func Owner(declared string) Visitor {
	return Visitor{Credential{ID: store.Owner, Name: store.Owner, Scopes: []Scope{Admin}}, declared}
}

// NewLinkCode returns a code that signs one browser in as v. It works once.
func (g *Guard) NewLinkCode(v Visitor) string { return g.links.add(v, LinkLife) }

// Redeem uses up a link's code and returns its visitor.
func (g *Guard) Redeem(code string) (Visitor, error) {
	found, ok := g.links.find(code, true)
	if !ok {
		return Visitor{}, ErrLinkUsed
	}
	return g.visitor(found)
}

// NewSession returns the cookie value of a browser that has signed in. Sessions
// live in memory, so they end when the server stops.
func (g *Guard) NewSession(v Visitor) string { return g.sessions.add(v, SessionLife) }

// Session returns a session's visitor, as long as its credential is in force.
func (g *Guard) Session(cookie string) (Visitor, error) {
	found, ok := g.sessions.find(cookie, false)
	if !ok {
		return Visitor{}, ErrSessionEnded
	}
	return g.visitor(found)
}

// EndSession signs a browser out.
func (g *Guard) EndSession(cookie string) { g.sessions.find(cookie, true) }

func (g *Guard) visitor(p pass) (Visitor, error) {
	for _, k := range g.keys.Load().byHash {
		if k.token.ID == p.credentialID {
			credential, err := k.identify()
			return Visitor{credential, p.declared}, err
		}
	}
	return Visitor{}, ErrSessionEnded
}

// passes holds short-lived secrets that each stand for a credential.
type passes struct {
	mu   sync.Mutex
	held map[hash]pass
}

type pass struct {
	credentialID string
	declared     string
	expires      time.Time
}

func (p *passes) add(v Visitor, life time.Duration) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.held == nil {
		p.held = map[hash]pass{}
	}
	var oldest hash
	now, count := time.Now(), 0
	for h, other := range p.held {
		if !now.Before(other.expires) {
			delete(p.held, h)
		} else if other.credentialID == v.ID {
			if count++; count == 1 || other.expires.Before(p.held[oldest].expires) {
				oldest = h
			}
		}
	}
	if count >= maxPasses {
		delete(p.held, oldest)
	}
	secret := rand.Text()
	p.held[hashOf(secret)] = pass{v.ID, v.Declared, now.Add(life)}
	return secret
}

func (p *passes) find(secret string, remove bool) (pass, bool) {
	h := hashOf(secret)
	p.mu.Lock()
	defer p.mu.Unlock()
	found, ok := p.held[h]
	if remove {
		delete(p.held, h)
	}
	return found, ok && time.Now().Before(found.expires)
}
