// Package drain changes a pool: it starts, adds, drains, removes, scales and
// deploys replicas, one change at a time, and writes each change to the thread.
// Drains and resumes run beside that change.
//
// What the operator asked for is the intent. It is stored before anything is
// done, and every change is a way of bringing the fleet in line with it from
// whatever state the fleet is in. So a muster that starts after another has
// died finishes that one's work by the same code.
package drain

import (
	"fmt"
	"time"

	"muster/internal/base/unit"
	"muster/internal/record/store"
	"muster/internal/replica/fleet"
)

// Defaults of DeployOptions.
const (
	DefaultStartTimeout = 15 * time.Minute
	DefaultCanary       = 45 * time.Second
)

// CauseDrill marks a drain that a drill made to time out. It says nothing about
// the pool's own drain timeout.
const CauseDrill = "drill"

// CauseShutdown marks the drains with which muster stops.
const CauseShutdown = "shutdown"

// Version is a spec as it may be shown.
type Version struct {
	// ID is a digest of the command.
	ID string `json:"id"`
	// Command has its secrets masked.
	Command []string `json:"command,omitempty"`
	Image   string   `json:"image,omitempty"`
}

// Outcome is what every report has.
type Outcome struct {
	// Summary is one sentence with the figures, as in the thread.
	Summary string       `json:"summary"`
	Took    unit.Seconds `json:"took_s"`
	// Error is empty if the change succeeded.
	Error    string   `json:"error,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
	// Entry is the change's id in the thread, or zero if it has none (yet).
	Entry int64 `json:"entry,omitempty"`
}

// DrainReport is the Data of a drain entry: one replica's drain, and its end
// if it was stopped.
type DrainReport struct {
	Outcome
	Replica string `json:"replica"`
	// Cause is drain, remove, add, scale, deploy, rollback, reload, start, hung, shutdown, drill, evict or fleet.
	Cause   string       `json:"cause"`
	Timeout unit.Seconds `json:"timeout_s"`
	// InFlight requests were open at the start. Interrupted of them were still
	// open at the timeout, and were moved or ended with an error.
	InFlight    int  `json:"in_flight"`
	Interrupted int  `json:"interrupted"`
	TimedOut    bool `json:"timed_out"`
	// Failed of them got no whole answer from the replica before that, and Left lost their clients.
	Failed int `json:"failed,omitempty"`
	Left   int `json:"left,omitempty"`
	// Unknown names the routers that stayed silent, and Late those that reported but
	// did not finish the drain in time. The requests of neither are counted.
	Unknown []string `json:"unknown_routers,omitempty"`
	Late    []string `json:"late_routers,omitempty"`
	// Drain is the wait for those requests, and Stop the wait for the replica's end after it.
	Drain   unit.Seconds `json:"drain_s"`
	Stop    unit.Seconds `json:"stop_s,omitempty"`
	Stopped bool         `json:"stopped"`
}

// ChangeReport is the Data of a change entry.
type ChangeReport struct {
	Outcome
	// Action is add, resume, remove, scale, reload, start or "remove pool".
	Action string `json:"action"`
	// From and To count the pool's replicas.
	From    int           `json:"from"`
	To      int           `json:"to"`
	Started []StartReport `json:"started,omitempty"`
	Drains  []DrainReport `json:"drains,omitempty"`
}

// StartReport is one replica's way to serving.
type StartReport struct {
	Replica string       `json:"replica"`
	Took    unit.Seconds `json:"took_s"`
}

// Result is how a deploy ended.
type Result string

// The results of a deploy.
const (
	Deployed   Result = "deployed"
	RolledBack Result = "rolled-back"
	// Unfinished leaves two versions, until the next start or deploy.
	Unfinished Result = "unfinished"
	// Superseded gave way to a version that someone else declared in the cluster.
	Superseded Result = "superseded"
)

// DeployReport is the Data of a deploy entry.
type DeployReport struct {
	Outcome
	// Action is deploy or rollback.
	Action string  `json:"action"`
	Result Result  `json:"result"`
	From   Version `json:"from"`
	To     Version `json:"to"`
	// Replicas is the pool's strength.
	Replicas int           `json:"replicas"`
	Canary   *CanaryReport `json:"canary,omitempty"`
	Started  []StartReport `json:"started,omitempty"`
	Drains   []DrainReport `json:"drains,omitempty"`
	// Resumed is set if another muster began the deploy.
	Resumed bool `json:"resumed,omitempty"`
}

// Verdict is what a canary showed.
type Verdict string

// The verdicts. NotCompared lets a deploy go on only if there was nothing to compare with.
const (
	Undecided   Verdict = ""
	Good        Verdict = "good"
	Failing     Verdict = "failing"
	Slower      Verdict = "slower"
	NotCompared Verdict = "not-compared"
)

// CanaryReport is the evidence for a verdict.
type CanaryReport struct {
	Replica string  `json:"replica"`
	Verdict Verdict `json:"verdict"`
	Reason  string  `json:"reason"`
	// Forced is set if a slower or uncompared version was accepted on purpose.
	Forced bool         `json:"forced,omitempty"`
	Took   unit.Seconds `json:"took_s"`
	New    SideReport   `json:"new"`
	Old    SideReport   `json:"old"`
}

// SideReport sums up one version's requests during a canary. Times are medians.
type SideReport struct {
	Requests  int          `json:"requests"`
	Generated int          `json:"generated"`
	Errors    int          `json:"errors"`
	TTFT      unit.Seconds `json:"ttft_s"`
	TPOT      unit.Seconds `json:"tpot_s"`
	E2E       unit.Seconds `json:"e2e_s"`
}

// Plan is what a deploy would do.
type Plan struct {
	From     Version `json:"from"`
	To       Version `json:"to"`
	Replicas int     `json:"replicas"`
	// DrainFirst is set if no slot is free, so that each start follows a drain.
	DrainFirst bool `json:"drain_first"`
	// Lowest is the fewest replicas in rotation on the way; Base is the sized base.
	Lowest int      `json:"lowest"`
	Base   int      `json:"base"`
	Steps  []string `json:"steps"`
}

// Status is what the controller adds to the pool's own status.
type Status struct {
	// Orchestrator names what keeps the replicas, such as "Deployment llm/engine", or is empty.
	Orchestrator string `json:"orchestrator,omitempty"`
	// Traits are the fleet's.
	Traits fleet.Traits `json:"-"`
	// Version is nil where muster starts no replicas.
	Version  *Version `json:"version,omitempty"`
	Previous *Version `json:"previous,omitempty"`
	// Desired is how many replicas are wanted, those given by URL included.
	Desired int `json:"desired"`
	// Count is how many of them muster starts: what Scale sets.
	Count int `json:"count"`
	// Slots is how many replicas the GPUs can hold, or zero.
	Slots  int     `json:"slots,omitempty"`
	Change *Holder `json:"change,omitempty"`
	// Differences says where the operator's changes override flags or the file.
	Differences []string `json:"differences,omitempty"`
	// Troubles are present problems, such as a store that cannot be written.
	Troubles []string        `json:"troubles,omitempty"`
	Replicas []ReplicaStatus `json:"replicas,omitempty"`
}

// ReplicaStatus is what the fleet knows about a replica.
type ReplicaStatus struct {
	Name     string   `json:"name"`
	Version  string   `json:"version,omitempty"`
	Managed  bool     `json:"managed"`
	Owned    bool     `json:"owned"`
	Adopted  bool     `json:"adopted,omitempty"`
	GPUs     []string `json:"gpus,omitempty"`
	Restarts int      `json:"restarts"`
	// Leaving says that it is on its way out of the pool, and no longer counted.
	Leaving bool `json:"leaving,omitempty"`
	// Down says how it ended, while it waits to be started again.
	Down string `json:"down,omitempty"`
	// StartUp is how long its present process took to become serving, if that was seen.
	StartUp unit.Seconds `json:"start_up_s,omitempty"`
}

// Holder is the change under way.
type Holder struct {
	What  string      `json:"what"`
	Actor store.Actor `json:"actor"`
	Why   string      `json:"why,omitempty"`
	Since time.Time   `json:"since"`
	// Step is its latest line of progress.
	Step string `json:"step,omitempty"`
}

// BusyError refuses a change because another is under way.
type BusyError struct {
	Holder Holder
	ended  <-chan struct{}
}

func (e *BusyError) Error() string {
	h := e.Holder
	who := h.Actor.Credential
	if h.Actor.Declared != "" {
		who = fmt.Sprintf("%s (as %s)", h.Actor.Declared, who)
	}
	if h.Why != "" {
		who += fmt.Sprintf(" for %q", h.Why)
	}
	return fmt.Sprintf("one change runs at a time, and %s began %q %s ago; wait for it, or abort it",
		who, h.What, unit.Seconds(time.Since(h.Since).Round(time.Second)))
}
