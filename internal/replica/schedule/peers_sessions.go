package schedule

import (
	"slices"

	"muster/internal/traffic/share"
)

// repeats is in how many reports a visit is told, since a router may miss one.
const repeats = 3

// toldVisit is one of this router's visits that the others are being told of.
type toldVisit struct {
	share.Visit
	on   *replica
	left int
}

// logVisit keeps a bound visit for the next reports, if reports are being made.
func (s *Scheduler) logVisit(now float64, v *visit) {
	const most = 256
	s.peers.visits++
	if v.serial = s.peers.visits; !s.reporting(now) || len(s.peers.telling) >= most {
		return
	}
	s.peers.telling = append(s.peers.telling, toldVisit{Visit: v.told(now), on: v.on, left: repeats})
}

// logEnd keeps for the next report that a visit has ended in a tool call.
func (s *Scheduler) logEnd(now float64, v *visit) {
	const most = 256
	if r := v.on; r != nil && v.calledTool && s.reporting(now) && len(r.unreported.CalledTools) < most {
		r.unreported.CalledTools = append(r.unreported.CalledTools, v.serial)
	}
}

func (v *visit) told(now float64) share.Visit {
	return share.Visit{
		Serial: v.serial, Keys: slices.Clone(v.keys), Bytes: v.bytes, BlockBytes: v.blockBytes, Tokens: int(v.tokens()),
		Tail: v.tail, TailAt: v.tailAt, Hint: v.hint,
		Turns: v.turns, Inherited: v.inherited, Follows: v.follows, Stay: now - v.since,
	}
}

// visitOf is the reverse of told. It gives nil for what no router would send.
func (s *Scheduler) visitOf(now float64, told *share.Visit) *visit {
	if n := len(told.Keys); n == 0 || n >= len(checkpointBlocks) || min(told.Bytes, told.BlockBytes, told.Tokens) <= 0 || min(told.TailAt, told.Turns) < 0 {
		return nil
	}
	v := s.sessions.newVisit()
	v.serial, v.keys, v.bytes, v.blockBytes = told.Serial, append(v.keys, told.Keys...), told.Bytes, told.BlockBytes
	v.tokensPerByte, v.tail, v.tailAt, v.hint = float64(told.Tokens)/float64(told.Bytes), told.Tail, told.TailAt, told.Hint
	v.lineage = lineage{turns: told.Turns, inherited: told.Inherited, follows: told.Follows, since: now - told.Stay}
	return v
}

// reportSessions adds this router's visits and its line to a report, whose parts
// are in the order of the replicas.
func (s *Scheduler) reportSessions(now float64, report *Report) {
	for i, r := range s.replicas {
		part := &report.Replicas[i]
		for _, v := range r.cache.visits[r.cache.idle():] {
			if v.router == "" {
				part.Running = append(part.Running, v.serial)
			}
		}
	}
	for i := range s.peers.telling {
		told := &s.peers.telling[i]
		told.left--
		if at := slices.Index(s.replicas, told.on); at >= 0 {
			report.Replicas[at].Visits = append(report.Replicas[at].Visits, told.Visit)
		}
	}
	s.peers.telling = slices.DeleteFunc(s.peers.telling, func(told toldVisit) bool { return told.left == 0 })
	if first := s.firstInLine(now); first.waiting {
		report.Line = &share.Line{Count: s.line.count, Wait: first.wait, Priority: first.priority}
	}
	s.peers.ownLine = report.Line
}

// hearVisits enters in a ledger what another router has sent to the replica and
// is new, ends what has ended, and returns the highest serial that it saw.
func (s *Scheduler) hearVisits(now float64, router string, known uint64, r *replica, part *ReplicaReport) (highest uint64) {
	if part.ShortBytes > 0 {
		r.cache.fill(float64(part.ShortBytes) / s.bytesPerToken())
		s.spend(now, s.cost.seconds(size{fresh: float64(part.ShortBytes)}))
	}
	for i := range part.Visits {
		told := &part.Visits[i]
		if highest = max(highest, told.Serial); told.Serial <= known {
			continue
		}
		if v := s.visitOf(now, told); v != nil {
			if last := s.sessions.before(v); last != nil && v.follows {
				s.returns(now, last)
			}
			s.spend(now, s.cost.seconds(sizeOf(v.bytes, float64(s.appraise(now, v, r).cached))))
			v.router = router
			s.arrive(now, v, r)
			s.plan(now)
		}
	}
	s.endVisits(now, r, func(v *visit) bool {
		if v.router != router || slices.Contains(part.Running, v.serial) {
			return false
		}
		v.calledTool = slices.Contains(part.CalledTools, v.serial)
		return true
	})
	return highest
}

// endVisits ends those of other routers' running visits that are over.
func (s *Scheduler) endVisits(now float64, r *replica, over func(*visit) bool) {
	for {
		running := r.cache.visits[r.cache.idle():]
		i := slices.IndexFunc(running, func(v *visit) bool { return v.router != "" && over(v) })
		if i < 0 {
			return
		}
		s.depart(now, running[i])
	}
}

// dealGaps deals the replicas out among the routers whose lines have waited
// longest, so that no two fill one gap and the lines advance as one. All reach
// the same deal, since each goes by what it reported itself.
func (s *Scheduler) dealGaps(routers []Report, replicas []*replica) {
	const nearly = 0.9
	var oldest *share.Line
	s.peers.line, s.peers.waiting = lineHead{}, 0
	for _, report := range routers {
		line := report.Line
		if line != nil && (oldest == nil || line.Wait > oldest.Wait) {
			oldest = line
		}
		if line == nil || report.Router == s.peers.self {
			continue
		}
		if s.peers.waiting += line.Count; line.Wait >= s.peers.line.wait {
			s.peers.line = lineHead{waiting: true, wait: line.Wait, priority: line.Priority}
		}
	}
	due := slices.DeleteFunc(slices.Clone(routers), func(r Report) bool {
		return r.Line == nil || r.Line.Wait < oldest.Wait*nearly && r.Line.Priority <= oldest.Priority
	})
	for i, r := range replicas {
		r.peers.othersAdmit = len(due) > 0 && due[i%len(due)].Router != s.peers.self
	}
}
