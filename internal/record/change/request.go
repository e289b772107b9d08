package change

import (
	"encoding/json"
	"fmt"

	"github.com/tidwall/gjson"

	"muster/internal/base/secret"
	"muster/internal/base/unit"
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
	Restart  Action = "restart"
	Stop     Action = "stop"
	Drill    Action = "drill"
	Check    Action = "check"
	Measure  Action = "measure"
)

// Request asks the server to begin a change.
type Request struct {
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
	Drain  DrainOptions  `json:"drain,omitzero"`
	Deploy DeployOptions `json:"deploy,omitzero"`
	// Options is for Drill, Check and Measure, each in its own package's type.
	Options json.RawMessage `json:"options,omitempty"`
}

// NamesReplica reports whether the action is done to one replica of the pool.
func (a Action) NamesReplica() bool {
	return a == Drain || a == Resume || a == Remove || a == Accept || a == Measure
}

// ConcernsAllPools reports whether the action is done to the server.
func (a Action) ConcernsAllPools() bool { return a == Reload || a == Restart || a == Stop }

// ConcernsOneRouter reports whether the request is for the router that was asked, whichever leads.
func (r Request) ConcernsOneRouter() bool {
	return r.Action == Restart || r.Action == Stop || r.Action == Drill && gjson.GetBytes(r.Options, `scenarios.#(=="restart")`).Exists()
}

// SetsCode reports whether the request chooses what runs on the host, or
// where prompts and the engine's key are sent.
func (r Request) SetsCode() bool {
	return r.Action == Add || r.Action.ConcernsAllPools() || len(r.Deploy.Command) > 0 || r.Deploy.Image != ""
}

// String names the change in a few words, such as "drain r2".
func (r Request) String() string {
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

// DeployOptions describe a deploy or a rollback.
type DeployOptions struct {
	// Command is the new version. With no Command and no Image, every replica
	// is replaced by a fresh one from the present command.
	Command []string `json:"command,omitempty"`
	// Image is the new version, on a fleet that starts containers.
	Image string `json:"image,omitempty"`
	// Timeout bounds each new replica's wait to become serving.
	Timeout unit.Seconds `json:"timeout_s,omitempty"`
	// Canary is the time in which the canary decides, given enough traffic.
	Canary unit.Seconds `json:"canary_s,omitempty"`
	// SkipCanary replaces the replicas without comparing the first.
	SkipCanary bool `json:"skip_canary,omitempty"`
	// Force accepts a version that is slower, or was not compared. One that fails is still rolled back.
	Force bool `json:"force,omitempty"`
	// AllowBelowBase lets the pool drop under its sized base, or to zero, when
	// there is no room to start a replica before draining one.
	AllowBelowBase bool `json:"allow_below_base,omitempty"`
}

// DrainOptions describe a drain.
type DrainOptions struct {
	// Timeout replaces the pool's drain timeout, if it is positive.
	Timeout unit.Seconds `json:"timeout_s,omitempty"`
	// Cause replaces "drain" in the report.
	Cause string `json:"-"`
}
