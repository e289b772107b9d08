package lead

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/unit"
)

func (m *member) Name() string { return m.name }

func (m *member) Term() Term {
	if t := m.term.Load(); t != nil {
		return t
	}
	return endedTerm()
}

// lastErr is the trouble that the last beat met, or nil.
func (m *member) lastErr() error {
	if err := m.trouble.Load(); err != nil {
		return *err
	}
	return nil
}

func (m *member) InCompany() bool {
	return slices.ContainsFunc(m.look().peers, func(p Peer) bool { return !p.Silent })
}

func (m *member) Peers() []Peer {
	v := m.look()
	peers := slices.Clone(v.peers)
	for i := range peers {
		p := &peers[i]
		p.Age += time.Since(v.at)
		p.Silent = p.Silent || p.Age > m.silence()
	}
	return peers
}

func (m *member) Routers() (routers []Status, warnings []string) {
	v := m.look()
	describe := func(name string, r Report) Status {
		return Status{Name: name, Role: Follower, Serving: r.Serving, InFlight: r.InFlight, Waiting: r.Waiting, Demand: r.Demand, Version: r.Version}
	}
	self, leads := describe(m.name, v.own), m.opt.Sole || m.Term().Err() == nil
	if self.Self = true; leads {
		self.Role = Leader
	}
	routers = []Status{self}
	for _, peer := range m.Peers() {
		status := describe(peer.Name, peer.Report)
		if status.Heard = unit.Seconds(peer.Age); peer.Silent {
			status.Role = Silent
			warnings = append(warnings, fmt.Sprintf("router %s has been silent for %s, and every drain waits for it until its timeout; %s",
				peer.Name, unit.Seconds(peer.Age.Round(time.Second)), ForgetHint(peer.Name)))
		} else if !leads && peer.Name == v.lead.Router && !m.isVacant(v.lead) {
			status.Role = Leader
		}
		routers = append(routers, status)
	}
	if err := m.lastErr(); err != nil && (!m.opt.Sole || invalid.Is(err)) {
		warnings = []string{err.Error()}
	} else if m.opt.Sole { // It waits for no other.
		warnings = nil
	}
	slices.SortFunc(routers, func(a, b Status) int { return cmp.Compare(a.Name, b.Name) })
	return routers, warnings
}
