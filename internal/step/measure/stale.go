package measure

import (
	"fmt"

	"muster/internal/replica/engine"
)

const (
	// liveRequests is the fewest live requests whose lengths are compared.
	liveRequests = 100
	// liveTolerance is the ratio past which live lengths no longer match.
	liveTolerance = 1.5
)

// Live is what a running pool knows about itself. Parts left at zero are not compared.
type Live struct {
	Engine engine.Identity
	// Version is the running command's fleet.Spec.Version.
	Version string
	// Requests counts recent whole answers that reported their usage, and
	// InputTokens and OutputTokens are their means.
	Requests                  int
	InputTokens, OutputTokens float64
}

// Mismatch is one way in which a pool no longer matches its measurement.
type Mismatch struct {
	// What is a short name that stays the same while the figures move, such as
	// "model" or "prompt length", so that each can be warned of once.
	What    string `json:"what"`
	Message string `json:"message"`
}

// Mismatches lists how the pool differs from what was measured. Any of them is
// mended by measuring again.
func (m *Measurement) Mismatches(live Live) []Mismatch {
	var found []Mismatch
	add := func(what, format string, args ...any) {
		found = append(found, Mismatch{what, fmt.Sprintf(format, args...)})
	}
	if live.Engine.Kind != "" {
		for _, d := range m.Engine.Differences(live.Engine) {
			add(d.Field, "the replicas' %s as measured", d)
		}
		if was, now := m.Engine.Slots, live.Engine.Slots; was > 0 && now > 0 && was != now {
			add("slots", "the replicas have %d slots, not %d as measured", now, was)
		}
	}
	if live.Version != "" && m.Version != "" && live.Version != m.Version {
		add("command", "the replicas run version %s of the command, not %s as measured", live.Version, m.Version)
	}
	if live.Requests < liveRequests {
		return found
	}
	// A few tokens either way change nothing, however short the requests.
	const slack = 16
	input, output := m.Lengths()
	compare := func(what string, measured, now float64) {
		if max(measured, now) > liveTolerance*min(measured, now)+slack {
			add(what+" length", "live %ss average %.0f tokens, not %.0f as measured", what, now, measured)
		}
	}
	compare("prompt", input, live.InputTokens)
	compare("answer", output, live.OutputTokens)
	return found
}

// Lengths are the mean tokens in and out that came back under load.
func (m *Measurement) Lengths() (input, output float64) {
	requests := 0.0
	for _, p := range m.Curve {
		if p.InputTokens > 0 {
			weight := float64(p.Requests)
			requests, input, output = requests+weight, input+weight*p.InputTokens, output+weight*p.OutputTokens
		}
	}
	if requests == 0 || len(m.Mix.Sessions) > 0 { // A live check sees only a few sessions.
		return float64(m.Mix.InputTokens), float64(m.Mix.OutputTokens)
	}
	return input / requests, output / requests
}
