package size

import (
	"context"
	"fmt"
	"math"

	"muster/internal/base/invalid"
	"muster/internal/base/unit"
	"muster/internal/step/measure/sessions"
)

const (
	// mostPlayed bounds a replay's pool. A larger one is sized as several equal parts, which errs high.
	mostPlayed = 32
	// mostHopeless is the share of turns missing on an idle replica past which a count means nothing.
	mostHopeless = 0.25
)

// SessionReplay is the sessions played in a closed loop, through the scheduler, to
// simulated replicas. Every figure in it is simulated. Attainments are of all turns.
type SessionReplay struct {
	Simulated bool `json:"simulated"`
	// Base is the smallest count that held the target, and PlainBase the sum's.
	Base       int     `json:"base"`
	PlainBase  int     `json:"plain_base"`
	Attainment float64 `json:"attainment"`
	HitShare   float64 `json:"hit_share"`
	// Covered replicas had LossAttainment over the Stretch after Lost of them were killed.
	Lost           int          `json:"lost"`
	Covered        int          `json:"covered,omitempty"`
	LossAttainment float64      `json:"loss_attainment,omitempty"`
	Stretch        unit.Seconds `json:"stretch_s"`
	// Parts is how many equal parts the pool was played as.
	Parts int           `json:"parts"`
	Idle  sessions.Idle `json:"idle_misses"`
}

// Findings are the replay's results, in words.
func (r *SessionReplay) Findings() []string {
	found := []string{fmt.Sprintf("with %s, %s of turns meet the target, and the cache supplies %s of their prompts",
		unit.Count(r.Base, "replica"), Percent(r.Attainment), Percent(r.HitShare))}
	if r.Lost > 0 {
		found = append(found, fmt.Sprintf("when %d of %d %s killed, %s meet it over the next %s, cold sessions included",
			r.Lost, r.Covered, map[bool]string{true: "is", false: "are"}[r.Lost == 1], Percent(r.LossAttainment), r.Stretch))
	}
	if r.Parts > 1 {
		found = append(found, fmt.Sprintf("the pool was played as %d equal parts", r.Parts))
	}
	return found
}

// takeSessions sets the peak, and its equivalent in turns.
func (s *Sizing) takeSessions(o *Options) error {
	m := o.Measurement
	if m.SessionLimit == nil {
		return invalid.Errorf("measurement #%d has no count of sessions; run `muster measure --workload agent -- COMMAND`, or give it --trace with sessions of your own", m.Entry)
	}
	if idle := m.SessionLimit.Idle; idle.Share > mostHopeless {
		return invalid.Errorf("no pool comes near the target %s: %s", m.Goal(), idle.Sentence())
	}
	s.PeakSessions, s.Sessions = o.PeakSessions, max(m.Sessions, 1)
	if s.Demand != nil {
		s.PeakSessions = int(math.Ceil(float64(s.Peak/m.SessionLimit.TurnRate) - 1e-6))
	}
	s.Peak = m.SessionLimit.TurnRate * unit.Rate(s.PeakSessions)
	return nil
}

// A part is the piece of a pool that a replay plays.
type part struct{ of, sessions, guess, most int }

func (s *Sizing) part(guess int) part {
	p := part{of: (guess + mostPlayed - 1) / mostPlayed}
	p.sessions = int(math.Ceil(float64(s.PeakSessions)*(1+s.Growth)/float64(p.of) - 1e-9))
	p.guess = (guess + p.of - 1) / p.of
	p.most = 4*p.guess + 4
	return p
}

// replaySessions replaces the sum's base with the replay's, since sessions do not
// divide evenly: a pool can place them, and a cold one holds up its neighbours.
func (s *Sizing) replaySessions(ctx context.Context, o *Options) error {
	o.progress(fmt.Sprintf("Playing %s on simulated replicas.", unit.Count(s.PeakSessions, "session")))
	player, p := o.Measurement.SessionLoad(o.Policy).Player(), s.part(s.Base)
	base, steady := player.Needed(ctx, p.sessions, 0, p.guess, 1, p.most)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if !steady.Held {
		return invalid.Errorf("in a simulated replay no count up to %d holds %s: only %s of turns meet it; loosen --target, or take the plain sum with --no-replay",
			base*p.of, o.Measurement.Goal(), Percent(steady.Overall()))
	}
	r := &SessionReplay{
		Simulated: true, Base: base * p.of, PlainBase: s.Base, Attainment: steady.Overall(), HitShare: steady.HitShare,
		Lost: o.Spare, Stretch: unit.Seconds(sessions.Stretch), Parts: p.of, Idle: player.Idle,
	}
	if s.SessionReplay = r; r.Base != s.Base {
		s.Base, s.Sum = r.Base, s.Sum+fmt.Sprintf("; a simulated replay needs %d", r.Base)
	}
	if o.Spare == 0 {
		return nil
	}
	lost := min((o.Spare+p.of-1)/p.of, mostPlayed)
	total, after := player.Needed(ctx, p.sessions, lost, base+lost, base+lost, 2*base+lost+1)
	if !after.Held {
		total, after = base+lost, player.Play(ctx, p.sessions, base+lost, lost)
		s.warn("no spare keeps the target while %d replicas' sessions are read again: in the %s after such a loss, %s of turns meet it",
			o.Spare, r.Stretch, Percent(after.Overall()))
	}
	r.Covered, r.LossAttainment = s.Base+o.Spare+(total-base-lost)*min(p.of, o.Spare), after.Overall()
	return ctx.Err()
}
