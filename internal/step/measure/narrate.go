package measure

import (
	"fmt"
	"time"

	"muster/internal/base/unit"
)

// narrator turns a search's steps into a dozen or two lines of progress.
type narrator struct {
	session *session
	phase   Phase
	spoke   time.Time
	spokeIn Phase
	// requests and misses are those since the last line.
	requests, misses int
}

func (n *narrator) tell(step Step) {
	if step.Phase != n.phase {
		n.phase, n.requests, n.misses = step.Phase, 0, 0
	}
	n.requests, n.misses = n.requests+step.Requests, n.misses+step.Misses
	pause := min(max(n.session.result.Budget.Duration()/25, 2*time.Second), 15*time.Second)
	if step.Found == "" && (n.requests == 0 || step.Phase == n.spokeIn && time.Since(n.spoke) < pause) {
		return
	}
	line := fmt.Sprintf("%s: %d of %d missed, %d in flight", unit.Rate(step.Rate), n.misses, n.requests, step.InFlight)
	switch {
	case step.Found != "":
		line = step.Found
	case step.Phase == PhaseIdle:
		line = fmt.Sprintf("one at a time: %d of %d missed", n.misses, n.requests)
	case step.Phase == PhaseSearch && step.Estimate > 0:
		line += fmt.Sprintf("; limit near %s", unit.Rate(step.Estimate))
	}
	elapsed := time.Since(n.session.began).Round(time.Second)
	n.session.say("%6s  %-7s %s", unit.Seconds(elapsed), step.Phase, line)
	n.spokeIn, n.spoke, n.requests, n.misses = step.Phase, time.Now(), 0, 0
}
