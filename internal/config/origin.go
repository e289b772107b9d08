package config

import (
	"cmp"
	"fmt"
	"maps"

	"muster/internal/base/invalid"
	"muster/internal/base/slo"
	"muster/internal/base/unit"
)

// Source is the kind of place that a value came from.
type Source string

// The sources, from the strongest to the weakest.
const (
	FromFlag     Source = "flag"
	FromFile     Source = "file"
	FromArtifact Source = "artifact"
	FromDefault  Source = "default"
)

// Origin says where a value came from.
type Origin struct {
	Source Source `json:"source"`
	// Where is the flag, the file and line, or the artifact. It may hold a path.
	Where string `json:"where,omitempty"`
	// Entry is the artifact's entry in the thread.
	Entry int64 `json:"entry,omitempty"`
}

// String writes the origin for a table, such as "file: muster.yaml line 4".
func (o Origin) String() string {
	if o.Where == "" || o.Source == FromFlag {
		return string(o.Source)
	}
	return string(o.Source) + ": " + o.Where
}

// origins holds the keys that have a value.
type origins map[string]Origin

func (o origins) given(key string) bool {
	return o[key].Source == FromFlag || o[key].Source == FromFile
}

// name is how a message refers to a given setting.
func (o origins) name(key string) string {
	if o[key].Source == FromFlag {
		return o[key].Where
	}
	return fmt.Sprintf("%s (%s)", key, o[key].Where)
}

func (o origins) apart(a, b, reason string) error {
	if o.given(a) && o.given(b) {
		return invalid.Errorf("%s and %s do not go together: %s; remove one", o.name(a), o.name(b), reason)
	}
	return nil
}

func (o origins) needs(a, b string) error {
	if o.given(a) && !o.given(b) {
		return invalid.Errorf("%s needs %s; give that too", o.name(a), b)
	}
	return nil
}

func (o origins) together(a, b string) error { return cmp.Or(o.needs(a, b), o.needs(b, a)) }

// Given reports whether a flag or the file set the key, such as "replicas".
func (p *Pool) Given(key string) bool { return p.origins.given(key) }

// Origin says where the key's value came from.
func (p *Pool) Origin(key string) Origin { return cmp.Or(p.origins[key], Origin{Source: FromDefault}) }

// Artifact is what an earlier step found. Its zero fields say nothing.
type Artifact struct {
	Kind  string // the entry's kind: "measurement" or "sizing"
	Entry int64

	Target      slo.Target
	Concurrency int
	PerReplica  unit.Rate
	Replicas    int
	Spare       *int
}

// Underlay returns p with the artifact's values wherever no flag or key gave
// one. It leaves p as it is, and a later artifact replaces an earlier one.
func (p *Pool) Underlay(a Artifact) Pool {
	laid := *p
	laid.origins = origins{}
	maps.Copy(laid.origins, p.origins)
	takes := func(key string, known bool) bool {
		if known = known && !p.Given(key); known {
			laid.origins[key] = Origin{FromArtifact, fmt.Sprintf("%s #%d", a.Kind, a.Entry), a.Entry}
		}
		return known
	}
	if takes("target", !a.Target.IsZero()) {
		laid.Target = a.Target
		laid.settlePercentile()
	}
	if takes("concurrency", a.Concurrency > 0) {
		laid.Concurrency = a.Concurrency
	}
	if takes("per-replica", a.PerReplica > 0) {
		laid.PerReplica = a.PerReplica
	}
	if takes("replicas", a.Replicas > 0 && len(p.Command) > 0) {
		laid.Replicas = a.Replicas
	}
	if takes("spare", a.Spare != nil) {
		laid.Spare = *a.Spare
	}
	return laid
}
