package measure

import (
	"slices"

	"muster/internal/replica/engine"
)

// Running is what a pool runs, as far as that is known.
type Running struct {
	// Command starts the pool's child processes, with its secrets masked, and Version
	// is its fleet.Spec.Version. Both are empty for replicas that others start.
	Command []string `json:"command,omitempty"`
	Version string   `json:"version,omitempty"`
	// Engine is zero until a replica has served.
	Engine engine.Identity `json:"-"`
}

// Match is how a measurement relates to a Running.
type Match int

// The matches.
const (
	// OtherEngine is another engine or model.
	OtherEngine Match = iota
	// OtherFlags is another command or count of slots, for all that is known of the same model.
	OtherFlags
	// Unknown means that no commands can be compared, and no replica has served yet.
	Unknown
	// Same may still be stale; see Mismatches.
	Same
)

// Match says whether m was made on s.
func (m *Measurement) Match(s Running) Match {
	live, commands := s.Engine.Kind != "", len(s.Command) > 0 && len(m.Command) > 0
	switch {
	case live && (s.Engine.Kind != m.Engine.Kind || !s.Engine.Lists(m.Engine.Model)):
		return OtherEngine
	case commands && (slices.Equal(m.Command, s.Command) || m.Version != "" && m.Version == s.Version):
		return Same
	case !live && m.Simulated && len(s.Command) > 0 && !slices.Contains(s.Command, "sim"):
		return OtherEngine
	case commands, min(m.Engine.Slots, s.Engine.Slots) > 0 && m.Engine.Slots != s.Engine.Slots:
		return OtherFlags
	case live:
		return Same
	default:
		return Unknown
	}
}
