package slo

import "time"

// Recent is the evidence on whether a serving pool is inside its target. That of
// several routers adds up.
type Recent struct {
	// Ended counts the requests of the last minutes, and Met those inside the target.
	Ended int64 `json:"ended"`
	Met   int64 `json:"met"`
	// Untimed of the Met are streams with no token count, under a limit on TPOT.
	Untimed int64 `json:"untimed,omitempty"`
	// JustMet and JustMissed are those of the last seconds.
	JustMet    int64 `json:"just_met"`
	JustMissed int64 `json:"just_missed"`
	// Late requests are still waiting or in flight, and already past a limit.
	Late int64 `json:"late"`
}

// Plus adds another router's evidence.
func (r Recent) Plus(o Recent) Recent {
	return Recent{r.Ended + o.Ended, r.Met + o.Met, r.Untimed + o.Untimed, r.JustMet + o.JustMet, r.JustMissed + o.JustMissed, r.Late + o.Late}
}

// Judged counts the requests that are known to meet or to miss the target.
func (r Recent) Judged() int64 { return r.Ended + r.Late }

// Share is the share of those that met it, if there are any.
func (r Recent) Share() (share float64, known bool) {
	return float64(r.Met) / float64(max(r.Judged(), 1)), r.Judged() > 0
}

// Behind reports that most requests miss at this moment, which minutes of good
// answers must not hide.
func (r Recent) Behind() bool {
	const fewest = 3
	missing := r.JustMissed + r.Late
	return missing >= fewest && missing > r.JustMet
}

// Inside gives the verdict, if the evidence allows one.
func (r Recent) Inside(t Target) (inside, known bool) {
	share, known := r.Share()
	inside = share >= t.Percent()/100-1e-9 && !r.Behind()
	return inside, known && !t.IsZero() && (!inside || 2*r.Untimed <= r.Met)
}

// Overdue reports whether a request that is still open has missed the target.
// silent is the time since its last token, and negative before its first.
func (t Target) Overdue(age, silent time.Duration) bool {
	// Its length is not known yet, so only a long silence is held against TPOT.
	const silentTokens, leastSilence = 100, 5 * time.Second
	return t.E2E > 0 && age > t.E2E || silent < 0 && t.TTFT > 0 && age > t.TTFT || t.TPOT > 0 && silent > max(silentTokens*t.TPOT, leastSilence)
}
