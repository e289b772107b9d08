package access

import (
	"crypto/rand"
	"fmt"
	"sync"
	"time"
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

// NewLinkCode returns a code that signs one browser in as the credential with
// that ID. It works once.
func (g *Guard) NewLinkCode(credentialID string) string { return g.links.add(credentialID, LinkLife) }

// Redeem uses up a link's code and returns its credential.
func (g *Guard) Redeem(code string) (Credential, error) {
	id, ok := g.links.find(code, true)
	if !ok {
		return Credential{}, ErrLinkUsed
	}
	return g.identifyID(id)
}

// NewSession returns the cookie value of a browser that has signed in. Sessions
// live in memory, so they end with the process.
func (g *Guard) NewSession(c Credential) string { return g.sessions.add(c.ID, SessionLife) }

// Session returns a session's credential, as long as that is itself in force.
func (g *Guard) Session(cookie string) (Credential, error) {
	id, ok := g.sessions.find(cookie, false)
	if !ok {
		return Credential{}, ErrSessionEnded
	}
	return g.identifyID(id)
}

// EndSession signs a browser out.
func (g *Guard) EndSession(cookie string) { g.sessions.find(cookie, true) }

func (g *Guard) identifyID(id string) (Credential, error) {
	for _, k := range g.keys.Load().byHash {
		if k.token.ID == id {
			return k.identify()
		}
	}
	return Credential{}, ErrSessionEnded
}

// passes holds short-lived secrets that each stand for a credential.
type passes struct {
	mu   sync.Mutex
	held map[hash]pass
}

type pass struct {
	credentialID string
	expires      time.Time
}

func (p *passes) add(credentialID string, life time.Duration) string {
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
		} else if other.credentialID == credentialID {
			if count++; count == 1 || other.expires.Before(p.held[oldest].expires) {
				oldest = h
			}
		}
	}
	if count >= maxPasses {
		delete(p.held, oldest)
	}
	secret := rand.Text()
	p.held[hashOf(secret)] = pass{credentialID, now.Add(life)}
	return secret
}

func (p *passes) find(secret string, remove bool) (credentialID string, ok bool) {
	h := hashOf(secret)
	p.mu.Lock()
	defer p.mu.Unlock()
	found, ok := p.held[h]
	if remove {
		delete(p.held, h)
	}
	return found.credentialID, ok && time.Now().Before(found.expires)
}
