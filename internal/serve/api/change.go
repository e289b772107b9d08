package api

import (
	"strings"

	"muster/internal/base/invalid"
	"muster/internal/base/unit"
	"muster/internal/record/change"
	"muster/internal/replica/fleet"
)

// Normal returns the request with a replica's URL in the form that muster
// knows it by, or an Invalid error that says what the request lacks.
func Normal(r change.Request) (change.Request, error) {
	switch r.Action {
	case change.Add, change.Drain, change.Resume, change.Remove, change.Scale, change.Deploy, change.Rollback, change.Accept, change.Forget, change.Reload, change.Restart, change.Stop, change.Drill, change.Check, change.Measure:
	default:
		return r, invalid.Errorf("%q is not an action; the actions are named as the commands are, such as drain and scale", r.Action)
	}
	takesReplica := r.Action == change.Add || r.Action.NamesReplica()
	switch {
	case takesReplica && r.Replica == "":
		return r, invalid.Errorf("%s needs a replica; give its name or URL", r.Action)
	case r.Action == change.Forget && r.Router == "":
		return r, invalid.Errorf("forget needs a router; give its name, as `muster status` lists it")
	case r.Action == change.Scale && (r.Count == nil || *r.Count < 0 || *r.Count > unit.MaxReplicas):
		return r, invalid.Errorf("scale needs a count from 0 to %d", unit.MaxReplicas)
	case r.Action != change.Deploy && (len(r.Deploy.Command) > 0 || r.Deploy.Image != ""):
		return r, invalid.Errorf("%s takes no command or image; use deploy", r.Action)
	case r.Action == change.Accept && strings.TrimSpace(r.Why) == "":
		return r, invalid.Errorf("accepting a difference needs a reason for the thread; add --why")
	case min(r.Drain.Timeout, r.Deploy.Timeout, r.Deploy.Canary) < 0:
		return r, invalid.Errorf("a time cannot be negative")
	}
	var err error
	if r.Action == change.Add || takesReplica && strings.Contains(r.Replica, "://") {
		r.Replica, err = fleet.ParseReplicaURL(r.Replica)
	}
	return r, err
}

// ChangeList is the reply of /api/changes, oldest first.
type ChangeList struct {
	Changes []change.View `json:"changes"`
}

// AbortRequest says who stops a change, and why.
type AbortRequest struct {
	As  string `json:"as,omitempty"`
	Why string `json:"why,omitempty"`
}
