package sim

import (
	"time"

	"muster/internal/base/slo"
	"muster/internal/replica/schedule"
	"muster/internal/traffic/workload"
)

// SessionRouter is what a SessionReplay needs of a scheduler.
type SessionRouter interface {
	Router
	Set(id schedule.ReplicaID, routable bool, weight float64)
	SetRoom(id schedule.ReplicaID, tokens int)
	Forget(id schedule.ReplicaID)
}

// SessionReplay is a closed loop in virtual time: each agent plays one session
// after another, and sends a turn only when the last is answered and its pause
// is over. A refused turn is sent again after 2 s, and its clock keeps running.
type SessionReplay struct {
	// Replicas has one Model for each replica, and at least one.
	Replicas []Model
	// Config sets up the product's scheduler, and its Target judges the turns.
	Config schedule.Config
	// Router, if set, replaces the product's scheduler for one Run.
	Router SessionRouter
	// Agents is how many sessions are open at once. They start over the first
	// third of Warmup, and only what ends in the Duration after it is counted.
	Agents           int
	Warmup, Duration time.Duration
	// Seed shuffles the sessions, and gives each 3.6 to 4.4 bytes a token.
	Seed uint64

	// Subagents plays them too. Otherwise the time that they took is a pause.
	Subagents bool
	// SharedTokens is the length of a system prompt that all sessions share.
	SharedTokens int
	// Hints gives each session's turns, and its subagents', one Ticket.Hint.
	Hints bool
	// Unary makes the turns calls that do not stream. Otherwise all stream.
	Unary bool
	// Caller, if set, says whose an agent is.
	Caller func(agent int) (name string, priority int)
	// Room, if set, gives the cache size that an engine reports in place of the
	// true one. HideHits keeps engines from reporting cached tokens.
	Room     func(Model) int
	HideHits bool
	// Chats are sent once each at their own times, which must be in order.
	Chats []ReplayRequest
	// Outages take replicas away.
	Outages []Outage
}

// Outage takes a replica out of the pool at From. It comes back at Until with
// an empty cache, or never if that is zero.
type Outage struct {
	Replica     int
	From, Until time.Duration
	// Drained lets its requests run on until Until. Otherwise they are retried at once.
	Drained bool
}

// Played is one turn or chat of a SessionReplay.
type Played struct {
	// Sample has no Outcome if the run ended first.
	slo.Sample
	// Agent is -1 for a chat, which has no Turn.
	Agent int
	Turn  *workload.Turn
	// Wait is the time until it was last given to a replica, or until the run ended.
	Wait         time.Duration
	CachedTokens int
	Refusals     int
}

// SessionResult has all that ended after the warm-up, or had not by the end.
type SessionResult struct {
	Turns, Chats []Played
	Target       slo.Target
	Duration     time.Duration
}

// Run plays the sessions, of which there must be one at least, from cold caches.
// The same inputs give the same result.
func (r SessionReplay) Run(sessions []workload.Session) SessionResult {
	if r.Router == nil {
		r.Router = NewScheduler(r.Config, len(r.Replicas))
	}
	for id, m := range r.Replicas {
		room := m.KVTokens
		if r.Room != nil {
			room = r.Room(m)
		}
		r.Router.SetRoom(schedule.ReplicaID(id), room)
	}
	return newSessionRun(r, sessions).play()
}

// SessionSummary is the figures of some turns.
type SessionSummary struct {
	// GoodPerS is the rate of turns inside the target, and WholePerS of all answered.
	GoodPerS, WholePerS float64
	// MissShare is the share outside the target, among those that ended or were
	// already too late when the run did.
	MissShare float64
	// HitShare is the share of prompt tokens that came from a cache.
	HitShare float64
	// The waits include those of turns that were still waiting at the end.
	WaitP50, WaitP99, LongestWait time.Duration
}

// Summary sums up Turns, Chats or a part of either.
func (r SessionResult) Summary(played []Played) (s SessionSummary) {
	var good, whole, judged, prompt, cached float64
	waits := make([]time.Duration, len(played))
	for i, p := range played {
		waits[i], s.LongestWait = p.Wait, max(s.LongestWait, p.Wait)
		late := slo.Sample{TTFT: p.Wait, E2E: p.Wait}
		if p.Outcome != "" || r.Target.Exceeds(late, slo.TTFT) || r.Target.Exceeds(late, slo.E2E) {
			judged++
		}
		if p.Outcome == slo.Whole {
			whole, prompt, cached = whole+1, prompt+float64(p.InputTokens), cached+float64(p.CachedTokens)
		}
		if r.Target.Met(p.Sample) {
			good++
		}
	}
	s.GoodPerS, s.WholePerS = good/r.Duration.Seconds(), whole/r.Duration.Seconds()
	s.MissShare, s.HitShare = (judged-good)/max(judged, 1), cached/max(prompt, 1)
	if len(waits) > 0 {
		s.WaitP50, s.WaitP99 = slo.Percentile(waits, 50), slo.Percentile(waits, 99)
	}
	return s
}
