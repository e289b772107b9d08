package pool

import "slices"

// Leak keeps out of rotation what a check has proved to carry one request into
// the next: one replica of a version, all of them if Replica is empty, or
// whatever answers at a URL.
type Leak struct {
	Version string `json:"version,omitempty"`
	Replica string `json:"replica,omitempty"`
	URL     string `json:"url,omitempty"`
	// Evidence reads on from the replica's name.
	Evidence string `json:"evidence"`
}

// Covers reports whether the leak keeps the replica out.
func (l Leak) Covers(m Member) bool {
	if l.Version == "" {
		return l.URL == m.URL
	}
	return l.Version == m.Version && (l.Replica == "" || l.Replica == m.Name)
}

// SetLeaks replaces the leaks in force.
func (p *Pool) SetLeaks(leaks []Leak) {
	p.mu.Lock()
	defer p.unlock()
	p.leaks = slices.Clone(leaks)
	for _, r := range p.replicas {
		if leak := p.leakLocked(r); leak != r.leak {
			r.leak = leak
			p.changedLocked(p.now(), r)
		}
	}
}

func (p *Pool) leakLocked(r *replica) string {
	if i := slices.IndexFunc(p.leaks, func(l Leak) bool { return l.Covers(r.Member) }); i >= 0 {
		return "it " + p.leaks[i].Evidence
	}
	return ""
}
