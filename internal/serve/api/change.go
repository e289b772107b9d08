package api

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/secret"
	"muster/internal/base/unit"
	"muster/internal/record/store"
	"muster/internal/replica/fleet"
	"muster/internal/step/drain"
)

// Action names a kind of change.
type Action string

// The actions. Each is the command of the same name.
const (
	Add      Action = "add"
	Drain    Action = "drain"
	Resume   Action = "resume"
	Remove   Action = "remove"
	Scale    Action = "scale"
	Deploy   Action = "deploy"
	Rollback Action = "rollback"
	Accept   Action = "accept"
	Forget   Action = "forget"
	Reload   Action = "reload"
	Drill    Action = "drill"
	Check    Action = "check"
	Measure  Action = "measure"
)

// ChangeRequest asks the server to begin a change.
type ChangeRequest struct {
	Action Action `json:"action"`
	// Pool may be left out where there is one, or only one has the Replica.
	Pool string `json:"pool,omitempty"`
	// As is the person or agent that the caller claims to be.
	As  string `json:"as,omitempty"`
	Why string `json:"why,omitempty"`

	// Replica is a name or a URL; for Add, a URL.
	Replica string `json:"replica,omitempty"`
	// Router is the name of the one to Forget.
	Router string `json:"router,omitempty"`
	// Count is the number of replicas to Scale to.
	Count *int `json:"count,omitempty"`
	// Drain is for Drain and Remove, and Deploy for Deploy and Rollback.
	Drain  drain.DrainOptions  `json:"drain,omitzero"`
	Deploy drain.DeployOptions `json:"deploy,omitzero"`
	// Options is for Drill, Check and Measure, each in its own package's type.
	Options json.RawMessage `json:"options,omitempty"`
}

// NamesReplica reports whether the action is done to one replica of the pool.
func (a Action) NamesReplica() bool {
	return a == Drain || a == Resume || a == Remove || a == Accept || a == Measure
}

// SetsCode reports whether the request chooses what runs on the host, or
// where prompts and the engine's key are sent.
func (r ChangeRequest) SetsCode() bool {
	return r.Action == Add || r.Action == Reload || len(r.Deploy.Command) > 0 || r.Deploy.Image != ""
}

// Normal returns the request with a replica's URL in the form that muster
// knows it by, or an Invalid error that says what the request lacks.
func (r ChangeRequest) Normal() (ChangeRequest, error) {
	switch r.Action {
	case Add, Drain, Resume, Remove, Scale, Deploy, Rollback, Accept, Forget, Reload, Drill, Check, Measure:
	default:
		return r, invalid.Errorf("%q is not an action; the actions are named as the commands are, such as drain and scale", r.Action)
	}
	takesReplica := r.Action == Add || r.Action.NamesReplica()
	switch {
	case takesReplica && r.Replica == "":
		return r, invalid.Errorf("%s needs a replica; give its name or URL", r.Action)
	case r.Action == Forget && r.Router == "":
		return r, invalid.Errorf("forget needs a router; give its name, as `muster status` lists it")
	case r.Action == Scale && (r.Count == nil || *r.Count < 0 || *r.Count > unit.MaxReplicas):
		return r, invalid.Errorf("scale needs a count from 0 to %d", unit.MaxReplicas)
	case r.Action != Deploy && (len(r.Deploy.Command) > 0 || r.Deploy.Image != ""):
		return r, invalid.Errorf("%s takes no command or image; use deploy", r.Action)
	case r.Action == Accept && strings.TrimSpace(r.Why) == "":
		return r, invalid.Errorf("accepting a difference needs a reason for the thread; add --why")
	case min(r.Drain.Timeout, r.Deploy.Timeout, r.Deploy.Canary) < 0:
		return r, invalid.Errorf("a time cannot be negative")
	}
	var err error
	if r.Action == Add || takesReplica && strings.Contains(r.Replica, "://") {
		r.Replica, err = fleet.ParseReplicaURL(r.Replica)
	}
	return r, err
}

// String names the change in a few words, such as "drain r2".
func (r ChangeRequest) String() string {
	switch {
	case r.Replica != "":
		return fmt.Sprintf("%s %s", r.Action, secret.MaskURL(r.Replica))
	case r.Action == Forget:
		return fmt.Sprintf("%s %s", r.Action, r.Router)
	case r.Count != nil:
		return fmt.Sprintf("%s %d", r.Action, *r.Count)
	default:
		return string(r.Action)
	}
}

// Change is something that the server does for a caller. It goes on if that
// caller leaves, and is remembered for a while after it ends.
type Change struct {
	ID     string `json:"id"`
	Action Action `json:"action"`
	// Pool is empty for a reload, which concerns them all.
	Pool  string      `json:"pool,omitempty"`
	What  string      `json:"what"`
	Actor store.Actor `json:"actor"`
	Why   string      `json:"why,omitempty"`
	Began time.Time   `json:"began"`

	// Progress has the lines after those that the caller has seen. Next is the
	// `after` that continues from them.
	Progress []string `json:"progress,omitempty"`
	Next     int      `json:"next"`

	// The rest is set once it is Done.
	Done  bool      `json:"done"`
	Ended time.Time `json:"ended,omitzero"`
	Outcome
	// Error is empty if it succeeded. Invalid marks an error in the request.
	Error   string `json:"error,omitempty"`
	Invalid bool   `json:"invalid,omitempty"`
	Aborted bool   `json:"aborted,omitempty"`
}

// Outcome is what a change leaves, whether or not it failed.
type Outcome struct {
	// Summary is one sentence with the figures.
	Summary  string   `json:"summary,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
	// Result is the action's report, as in its entry in the thread.
	Result json.RawMessage `json:"result,omitempty"`
}

// OutcomeOf makes an Outcome of any report with a "summary" and optional
// "warnings". A report with no summary is of a change that was refused.
func OutcomeOf[Report any](report Report) Outcome {
	result := store.Encode(report)
	var outcome Outcome
	if err := json.Unmarshal(result, &outcome); err != nil {
		return Outcome{Warnings: []string{"the report cannot be written as JSON: " + string(result)}}
	}
	if outcome.Result = result; outcome.Summary == "" {
		return Outcome{}
	}
	return outcome
}

// Err is the change's failure, with the exit code that it deserves.
func (c Change) Err() error {
	switch {
	case c.Error == "":
		return nil
	case c.Invalid:
		return invalid.Errorf("%s", c.Error)
	default:
		return errors.New(c.Error)
	}
}

// ChangeList is the reply of /api/changes, oldest first.
type ChangeList struct {
	Changes []Change `json:"changes"`
}

// AbortRequest says who stops a change, and why.
type AbortRequest struct {
	As  string `json:"as,omitempty"`
	Why string `json:"why,omitempty"`
}
