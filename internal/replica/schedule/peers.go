package schedule

import (
	"cmp"
	"math"
	"slices"
	"time"

	"muster/internal/traffic/share"
)

// maxReportedPrefixes bounds the prefix keys in one Report.
const maxReportedPrefixes = 8192

// What routers tell each other of their load.
type (
	Report        = share.Report
	ReplicaReport = share.ReplicaReport
)

// peers is what the scheduler knows of the other routers.
type peers struct {
	self       string
	serial     uint64
	reportedAt float64
	logged     int // prefix keys kept for the next report
	heard      map[string]serials

	visits  uint64 // the serial of this router's last visit
	telling []toldVisit
	// ownLine is what this router last reported of its line, and line the longest
	// wait at any other, which is believed until staleAt.
	ownLine *share.Line
	line    lineHead
	waiting int // in all the others' lines
	staleAt float64
}

// serials are those of the last report and the last visit heard from a router.
type serials struct{ report, visit uint64 }

// peerLoad is what the other routers have on one replica.
type peerLoad struct {
	staleAt           float64
	routers, inFlight int
	busyUntil         float64
	// ownThen is this router's own count in flight when it heard.
	ownThen int
	// foreign says that the replica is another router's home, and spareAt when
	// that router reported an empty queue, if its last report did.
	foreign bool
	spareAt float64
	// othersAdmit says that a gap in its cache is for another router's line.
	othersAdmit bool
}

func (p *peerLoad) expire(now float64) {
	if p.staleAt > 0 && now >= p.staleAt {
		*p = peerLoad{}
	}
}

// Report describes this router's load for the others. All routers must give a
// replica the same name, and each have a name of its own.
func (s *Scheduler) Report(now time.Duration, router string, name func(ReplicaID) string) Report {
	at := seconds(now)
	s.peers.self, s.peers.reportedAt, s.peers.logged = router, at, 0
	s.peers.serial++
	report := Report{Router: router, Serial: s.peers.serial, Waiting: s.queue.count}
	for _, r := range s.replicas {
		r.name = name(r.id)
		part := r.unreported
		part.Name, part.InFlight, r.unreported = r.name, r.inFlight, ReplicaReport{}
		part.Prefill, _ = r.prefillLeft(at, s.cost.latency(), s.writeOff())
		report.Replicas = append(report.Replicas, part)
	}
	s.reportSessions(at, &report)
	return report
}

func (s *Scheduler) reporting(now float64) bool {
	return s.peers.serial > 0 && now-s.peers.reportedAt <= seconds(outsideLife)
}

// expirePeers forgets the other routers' sessions once nothing has been heard for long.
func (s *Scheduler) expirePeers(now float64) {
	if s.peers.staleAt == 0 || now < s.peers.staleAt {
		return
	}
	s.peers.staleAt, s.peers.line, s.peers.waiting = 0, lineHead{}, 0
	for _, r := range s.replicas {
		s.endVisits(now, r, func(*visit) bool { return true })
	}
}

// logSent keeps a bound prompt for the next report, if reports are being made.
func (s *Scheduler) logSent(now float64, r *replica, keys []uint32, newBytes float64) {
	if !s.reporting(now) || s.peers.logged+len(keys) > maxReportedPrefixes {
		return
	}
	s.peers.logged += len(keys)
	r.unreported.Prefixes = append(r.unreported.Prefixes, keys...)
	r.unreported.NewBytes += int(newBytes)
}

// Hear takes the latest report of every router, after this one has made its own.
// It passes over its own and stale ones, and all that it hears goes stale by itself.
func (s *Scheduler) Hear(now time.Duration, reports []Report) {
	at := seconds(now)
	byName := make(map[string]*replica, len(s.replicas))
	for _, r := range s.replicas {
		byName[r.name], r.peers = r, peerLoad{staleAt: seconds(now + outsideLife), ownThen: r.inFlight}
	}
	routers, heard := []Report{{Router: s.peers.self, Line: s.peers.ownLine}}, map[string]serials{}
	for _, report := range reports {
		if report.Router == s.peers.self || report.Age > outsideLife {
			continue
		}
		last := s.peers.heard[report.Router]
		if report.Serial < last.report { // a new process has its name
			last = serials{}
		}
		latest := serials{report.Serial, last.visit}
		if !report.Passive {
			routers = append(routers, report)
		}
		for _, part := range report.Replicas {
			r := byName[part.Name]
			if r == nil {
				continue
			}
			r.peers.routers++
			r.peers.inFlight += part.InFlight
			r.peers.busyUntil = max(r.peers.busyUntil, at-seconds(report.Age)) + part.Prefill
			if last.report == report.Serial {
				continue
			}
			latest.visit = max(latest.visit, s.hearVisits(at, report.Router, last.visit, r, &part))
			if len(part.Prefixes) > 0 {
				r.age(float64(part.NewBytes))
				s.index.record(part.Prefixes, r, uint32(s.picks), len(s.replicas))
			}
		}
		heard[report.Router] = latest
	}
	for _, r := range s.replicas {
		s.endVisits(at, r, func(v *visit) bool { _, lives := heard[v.router]; return !lives })
	}
	s.peers.heard, s.peers.staleAt = heard, seconds(now+outsideLife)
	s.dealHomes(now, routers)
}

// dealHomes deals the replicas out to the routers in order of name, so that all
// reach the same deal without talking. Each prefers its own, whose load it knows
// best; that is what keeps them from herding onto whichever looked idlest in the
// last report. With fewer replicas than routers, some share a home.
func (s *Scheduler) dealHomes(now time.Duration, routers []Report) {
	replicas := slices.DeleteFunc(slices.Clone(s.replicas), func(r *replica) bool { return !r.routable })
	slices.SortFunc(replicas, func(a, b *replica) int { return cmp.Compare(a.name, b.name) })
	slices.SortFunc(routers, func(a, b Report) int { return cmp.Compare(a.Router, b.Router) })
	rank := slices.IndexFunc(routers, func(r Report) bool { return r.Router == s.peers.self })
	s.dealGaps(routers, replicas)
	for i, r := range replicas {
		owner := i % len(routers)
		r.peers.foreign = owner != rank && i != rank%len(replicas)
		r.peers.spareAt = math.Inf(-1)
		if routers[owner].Waiting == 0 {
			r.peers.spareAt = seconds(now - routers[owner].Age)
		}
	}
}
