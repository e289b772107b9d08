package lead

import (
	"cmp"
	"slices"
	"time"

	"muster/internal/base/unit"
)

// Name is this router's.
func (m *Member) Name() string { return m.opt.Name }

// Pool is the pool's name.
func (m *Member) Pool() string { return m.opt.Pool }

// Term returns this router's term, or nil if it does not lead.
func (m *Member) Term() *Term {
	if t := m.term.Load(); t != nil && t.Err() == nil {
		return t
	}
	return nil
}

// Err is the trouble that the last beat met, or nil.
func (m *Member) Err() error {
	if err := m.trouble.Load(); err != nil {
		return *err
	}
	return nil
}

// InCompany reports whether another router was reporting at the last beat.
func (m *Member) InCompany() bool {
	return slices.ContainsFunc(m.look().peers, func(p Peer) bool { return !p.Silent })
}

// Peers returns the other routers, with their ages as of now.
func (m *Member) Peers() []Peer {
	v := m.look()
	peers := slices.Clone(v.peers)
	for i := range peers {
		p := &peers[i]
		p.Age += time.Since(v.at)
		p.Silent = p.Silent || p.Age > m.silence()
	}
	return peers
}

// Routers lists every router of the pool, in order of name.
func (m *Member) Routers() []Status {
	v := m.look()
	describe := func(name string, r Report) Status {
		return Status{Name: name, Role: Follower, Serving: r.Serving, InFlight: r.InFlight, Waiting: r.Waiting, Demand: r.Demand, Version: r.Version}
	}
	self, leads := describe(m.opt.Name, v.own), m.opt.Sole || m.Term() != nil
	if self.Self = true; leads {
		self.Role = Leader
	}
	routers := []Status{self}
	for _, peer := range m.Peers() {
		status := describe(peer.Name, peer.Report)
		if status.Heard = unit.Seconds(peer.Age); peer.Silent {
			status.Role = Silent
		} else if !leads && peer.Name == v.lead.Router && !m.isVacant(v.lead) {
			status.Role = Leader
		}
		routers = append(routers, status)
	}
	return slices.SortedFunc(slices.Values(routers), func(a, b Status) int { return cmp.Compare(a.Name, b.Name) })
}
