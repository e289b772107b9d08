package schedule

import (
	"math"
	"slices"
)

// Pauses are counted in classes, two to each doubling, from leastPause up.
const (
	pauseClasses = 32
	leastPause   = 1.0 / 16
	// pauseMemory is about how many pauses are remembered.
	pauseMemory = 1024
)

const (
	// Places are kept after a kind of turn if mostBack of its sessions are back
	// within a minute, or within soonColds cold prefills' time if that is longer.
	mostBack, soonSeconds, soonColds = 0.6, 60, 8
	// sessionsGone is the seconds with no next turn after which none is expected.
	sessionsGone = 900
	// A cold prefill stalls every session beside it. So a place is worth keeping for
	// as many cold prefills' time as a cache holds sessions, within these bounds.
	fewestColds, mostColds = 3, 5
	// No place is kept while the replicas spend under idleDuty of their time on
	// prefill, and all are kept in full from busyDuty. The time is the last dutyColds.
	idleDuty, busyDuty, dutyColds = 0.4, 0.65, 8
	// Likewise for how many sessions wait for each replica. Those are late whatever
	// is done, so what counts then is to keep the others' hits.
	fewWaiting, manyWaiting = 0.4, 1.25
	// At ease, the bounds on duty are this much higher, and those on waiting this many times more.
	easedDuty, easedWaiting = 0.2, 2
)

func pauseClass(seconds float64) int {
	return int(min(math.Ceil(2*math.Log2(max(seconds/leastPause, 1))), pauseClasses-1))
}

// pauseEnd is the longest pause in a class.
func pauseEnd(class int) float64 { return leastPause * math.Exp2(float64(class)/2) }

// pauses learns how soon a visit is followed by its session's next turn.
type pauses struct {
	// ended counts the pauses by their length, and lost the visits that were
	// forgotten with no next turn, by how long they had been idle.
	ended, lost [pauseClasses]float64
	// returning says that most come back soon enough for a place to be worth keeping.
	returning bool
	soon      float64 // the share that does
}

func (p *pauses) end(pause float64) { p.fade(); p.ended[pauseClass(pause)]++ }
func (p *pauses) lose(idle float64) { p.fade(); p.lost[pauseClass(idle)]++ }

func (p *pauses) fade() {
	for i := range p.ended {
		p.ended[i] *= 1 - 1.0/pauseMemory
		p.lost[i] *= 1 - 1.0/pauseMemory
	}
}

// back estimates the share of sessions that are back by the end of each class
// (Kaplan and Meier's estimate), given those that are idle now. A few imagined
// ones that never return keep it low until there is evidence.
func (p *pauses) back(idle *[pauseClasses]float64) (back [pauseClasses]float64, seen float64) {
	const imagined = 4
	for i := range back {
		seen += p.ended[i] + p.lost[i] + idle[i]
	}
	out, away := seen+imagined, 1.0
	for i := range back {
		away *= 1 - p.ended[i]/out
		back[i], out = 1-away, out-p.ended[i]-p.lost[i]-idle[i]
	}
	return back, seen
}

// returns notes that a visit's session has sent its next turn.
func (s *Scheduler) returns(now float64, last *visit) {
	if last.answered {
		return
	}
	pause := now - last.ended
	if last.answered = true; last.running {
		pause = 0
	}
	s.pauses[last.kind()].end(pause)
	s.visitBytes.add(float64(last.bytes))
	s.lastReturn = now
}

// coldTime is what a typical session's whole prompt takes to prefill.
func (s *Scheduler) coldTime() float64 {
	return max(s.cost.seconds(sizeOf(int(s.visitBytes.value), 0)), leastCost)
}

// sessionsFit is how many typical sessions a typical cache holds, or zero if that is unknown.
func (s *Scheduler) sessionsFit() float64 {
	return s.room * s.bytesPerToken() / max(s.visitBytes.value, 1)
}

// plan decides whether places are kept, and for how long at most. It walks all
// visits, so it runs once for every so many of them.
func (s *Scheduler) plan(now float64) {
	const visitsPerPlan = 64
	if s.untilPlan--; s.untilPlan > 0 {
		return
	}
	var idle [len(s.pauses)][pauseClasses]float64
	visits := 0
	for _, r := range s.replicas {
		for _, v := range r.cache.visits {
			if visits++; !v.running && !v.answered {
				idle[v.kind()][pauseClass(now-v.ended)]++
			}
		}
	}
	s.untilPlan = visits / visitsPerPlan

	soon := pauseClass(max(soonSeconds, soonColds*s.coldTime()))
	s.averageRooms()
	works := s.config.Policy == Work && now-s.lastReturn < sessionsGone && (s.room == 0 || s.sessionsFit() > 0.5)
	s.keeping, s.longestKeep = false, min(max(s.sessionsFit(), fewestColds), mostColds)*s.coldTime()
	for kind := range s.pauses {
		p := &s.pauses[kind]
		back, seen := p.back(&idle[kind])
		if p.soon = back[soon]; kind == laterTurn && seen < 16 { // until then, they are like first turns
			p.soon = max(p.soon, s.pauses[firstTurn].soon)
		}
		if p.returning = works && p.soon >= mostBack; p.returning {
			s.keeping, s.longestKeep = true, max(s.longestKeep, s.bestKeep(&back, soon))
		}
	}
}

// bestKeep is the time to keep an idle session's place at which a replica
// serves most turns. With less it spends its time on cold prefills, and with
// more its room on sessions that are away.
func (s *Scheduler) bestKeep(back *[pauseClasses]float64, longest int) (keep float64) {
	places, cold := s.sessionsFit(), s.coldTime()
	if !s.cost.known() { // as for calls that do not stream: keep it for nearly all that come back soon
		return pauseEnd(slices.IndexFunc(back[:], func(share float64) bool { return share >= 0.95*back[longest] }))
	}
	var idle, most float64
	for i := range longest + 1 {
		idle += (1 - back[max(i-1, 0)]) * (pauseEnd(i) - pauseEnd(i-1))
		prefill := (1-back[i])*cold + leastCost
		if turns := min(places/(idle+prefill+s.decodeTime.value), busyDuty/prefill); turns > most {
			keep, most = pauseEnd(i), turns
		}
	}
	return keep
}

// duty is the share of its recent time that a replica has spent on prefill.
type duty struct{ share, at float64 }

// spend adds some seconds of prefill to the pool's duty, and returns that.
func (s *Scheduler) spend(now, prefill float64) float64 {
	window := dutyColds * s.coldTime()
	s.duty.share *= math.Exp(min(s.duty.at-now, 0) / window)
	s.duty.share += prefill / window / float64(max(s.routable, 1))
	s.duty.at = now
	return s.duty.share
}

// setKeep says how long places are kept just now. While the replicas have time
// to prefill again whatever is evicted, nobody has to wait for an idle session.
func (s *Scheduler) setKeep(now float64) {
	if s.keep = s.longestKeep; !s.keeping || !s.cost.known() {
		return
	}
	waiting := float64(s.line.count+s.peers.waiting) / float64(max(s.routable, 1))
	ease := s.ease()
	s.keep *= max(ramp(s.spend(now, 0)-ease*easedDuty, idleDuty, busyDuty), ramp(waiting/(1+ease*easedWaiting), fewWaiting, manyWaiting))
}

// ease is 1 where a typical cold prefill is well inside the target, so that a miss
// costs little and a wait much, and 0 where it is not or there is no target.
func (s *Scheduler) ease() float64 {
	if budget := s.budget(); budget > 0 {
		return 1 - ramp(s.coldTime()/budget, 0.55, 0.7)
	}
	return 0
}

// ramp rises from 0 to 1 as x goes from low to high.
func ramp(x, low, high float64) float64 { return min(max((x-low)/(high-low), 0), 1) }
