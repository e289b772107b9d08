// Package api holds the admin API's types, its client, and the way a command
// finds the server of a state folder. Its JSON keys are a compatibility promise.
package api

import (
	"slices"
	"time"

	"muster/internal/base/secret"
	"muster/internal/base/slo"
	"muster/internal/base/unit"
	"muster/internal/config"
	"muster/internal/record/change"
	"muster/internal/record/lead"
	"muster/internal/record/telemetry"
	"muster/internal/replica/fleet"
	"muster/internal/replica/pool"
	"muster/internal/replica/schedule"
	"muster/internal/step/drain"
	"muster/internal/traffic/wire"
)

// Status is `muster status --json` and /api/status.
type Status struct {
	// Replicas lists those of every pool in Pools.
	Replicas []Replica `json:"replicas"`
	Pools    []Pool    `json:"pools"`
	// Changes are those under way, without their progress.
	Changes []change.View `json:"changes,omitempty"`
	// Warnings concern the whole server, such as a store that cannot be written.
	Warnings  []string  `json:"warnings,omitempty"`
	ListenURL string    `json:"listen_url"`
	Version   string    `json:"version"`
	Started   time.Time `json:"started"`
	// PID is the process that serves, and Earlier lists those that are still finishing requests after a restart.
	PID     int       `json:"pid"`
	Earlier []Process `json:"earlier,omitempty"`
}

// Process is one that has handed over.
type Process struct {
	PID      int    `json:"pid"`
	Version  string `json:"version"`
	InFlight int    `json:"in_flight"`
}

// Replica is what the pool and the fleet know of one replica.
type Replica struct {
	pool.ReplicaStatus
	// Owned is set if muster can start and stop it.
	Owned    bool     `json:"owned"`
	Adopted  bool     `json:"adopted,omitempty"`
	GPUs     []string `json:"gpus,omitempty"`
	Restarts int      `json:"restarts"`
}

// Pool is one pool's health, load and settings.
type Pool struct {
	Name   string          `json:"name"`
	Model  string          `json:"model,omitempty"`
	Target slo.Target      `json:"target"`
	Policy schedule.Policy `json:"policy"`

	Serving  int         `json:"serving"`
	Desired  int         `json:"desired"`
	InFlight int         `json:"in_flight"`
	Waiting  int         `json:"waiting"`
	Counts   pool.Counts `json:"counts"`

	// Cache counts the sessions of all routers.
	Cache pool.Caches `json:"cache"`

	// PerReplica is the measured or given rate of one replica, and Capacity that
	// of all that serve. Both are zero if it is not known.
	PerReplica unit.Rate      `json:"per_replica_per_s"`
	Capacity   unit.Rate      `json:"capacity_per_s"`
	Live       telemetry.Live `json:"live"`
	// Late counts this router's open requests that have already missed the target.
	Late int64 `json:"late"`
	// Recent and Load are what the answers rest on, over all routers.
	Recent slo.Recent `json:"recent"`
	Load   Load       `json:"load"`
	// The operator's three questions. Each is null if it cannot be answered.
	// Headroom is the share of Capacity that demand leaves, or of the slots that
	// open requests leave if that is less. It is negative past either.
	InsideTarget *bool    `json:"inside_target"`
	Headroom     *float64 `json:"headroom"`
	CanLoseOne   *bool    `json:"can_lose_one"`

	// Continuation is what was proved on the serving replicas, or null if none serves.
	Continuation *wire.Continuation `json:"continuation"`
	// Kinds says of each kind of answer whether it outlives its replica. It is empty if none serves.
	Kinds        []pool.KindStatus `json:"kinds,omitempty"`
	DrainTimeout unit.Seconds      `json:"drain_timeout_s"`
	StallTimeout unit.Seconds      `json:"stall_timeout_s"`
	// Autoscale is null unless the pool follows its demand.
	Autoscale *Autoscale `json:"autoscale,omitempty"`

	Version  *drain.Version `json:"version,omitempty"`
	Previous *drain.Version `json:"previous,omitempty"`
	// Change holds the pool's one change at a time, whoever began it.
	Change *drain.Holder `json:"change,omitempty"`
	// Differences says where the operator's changes override flags or the file.
	Differences []string `json:"differences,omitempty"`
	Warnings    []string `json:"warnings,omitempty"`
	RequireWhy  bool     `json:"require_why,omitempty"`
	// Routers is empty unless the store is PostgreSQL. Demand, Recent and Load are then
	// those of them all, and every other count is the answering router's own.
	Routers []lead.Status `json:"routers,omitempty"`
}

// Autoscale is the range in which a pool follows its demand.
type Autoscale struct {
	Min    int  `json:"min"`
	Max    int  `json:"max"`
	DryRun bool `json:"dry_run,omitempty"`
}

// PoolFacts is what the parts of a server each know of a pool.
type PoolFacts struct {
	// Settings has the artifacts laid under it.
	Settings *config.Pool
	Pool     pool.Status
	Rollout  drain.Status
	Live     telemetry.Live
	// Recent is this router's own evidence, and Others the sum of the other routers' reports.
	Recent slo.Recent
	Others lead.Report
	// Warnings are such as a stale measurement.
	Warnings []string
	Routers  []lead.Status
}

// Add puts a pool and its replicas in the status, with their secrets masked.
func (s *Status) Add(f PoolFacts) {
	p := Pool{
		Name: f.Settings.Name, Model: f.Settings.Model, Target: f.Settings.Target, Policy: f.Settings.Policy,
		Serving: f.Pool.Serving, Desired: f.Rollout.Desired, InFlight: f.Pool.InFlight, Waiting: f.Pool.Waiting, Counts: f.Pool.Counts,
		PerReplica: f.Settings.PerReplica, Capacity: f.Settings.PerReplica * unit.Rate(f.Pool.Serving), Live: f.Live,
		DrainTimeout: f.Pool.DrainTimeout, StallTimeout: f.Pool.StallTimeout,
		Version: f.Rollout.Version, Previous: f.Rollout.Previous, RequireWhy: f.Settings.RequireWhy, Routers: f.Routers,
		Differences: maskAll(f.Rollout.Differences), Warnings: maskAll(slices.Concat(f.Rollout.Troubles, f.Warnings)),
	}
	if f.Rollout.Change != nil {
		held := *f.Rollout.Change
		held.What, held.Why, held.Step = secret.MaskText(held.What), secret.MaskText(held.Why), secret.MaskText(held.Step)
		p.Change = &held
	}
	if scale := f.Settings.Autoscale; scale.Enabled() {
		p.Autoscale = &Autoscale{scale.Min, scale.Max, f.Settings.AutoscaleDryRun}
	}
	fromFleet := map[string]drain.ReplicaStatus{}
	for _, r := range f.Rollout.Replicas {
		fromFleet[r.Name] = r
	}
	byName := func(a, b pool.ReplicaStatus) int { return fleet.CompareNames(a.Name, b.Name) }
	for _, r := range slices.SortedFunc(slices.Values(f.Pool.Replicas), byName) {
		if r.Reason != "" {
			r.Reason = secret.MaskText(r.Reason)
		}
		if r.State == pool.Serving && !r.Canary && p.Continuation == nil {
			p.Model, p.Continuation = r.Identity.Model, &r.Continuation
			p.Kinds = pool.KindTable(r.Continuation, p.Counts.Kinds)
		}
		extra := fromFleet[r.Name]
		s.Replicas = append(s.Replicas, Replica{r, extra.Owned, extra.Adopted, extra.GPUs, extra.Restarts})
	}
	p.answer(f)
	s.Pools = append(s.Pools, p)
}

func maskAll(texts []string) (masked []string) {
	for _, text := range texts {
		masked = append(masked, secret.MaskText(text))
	}
	return masked
}

// Only keeps one pool's part of the status. With no name it keeps all.
func (s Status) Only(name string) Status {
	other := func(pool string) bool { return name != "" && pool != name }
	// The lists are copies, and never null in JSON.
	s.Replicas = slices.DeleteFunc(append([]Replica{}, s.Replicas...), func(r Replica) bool { return other(r.Pool) })
	s.Pools = slices.DeleteFunc(append([]Pool{}, s.Pools...), func(p Pool) bool { return other(p.Name) })
	s.Changes = slices.DeleteFunc(slices.Clone(s.Changes), func(c change.View) bool { return other(c.Pool) })
	s.Warnings = maskAll(s.Warnings)
	return s
}

// PoolStates is the status as telemetry.Options.State reports it.
func (s Status) PoolStates() []telemetry.PoolState {
	states := make([]telemetry.PoolState, len(s.Pools))
	for i, p := range s.Pools {
		states[i] = telemetry.PoolState{
			Late: p.Late, InsideTarget: p.InsideTarget, CanLoseOne: p.CanLoseOne, Headroom: p.Headroom,
			HitsEstimated: p.Cache.HitsEstimated,
			Cache:         cacheState(p.Cache.Cache), SessionsWaiting: p.Cache.Waiting, LongestSessionWait: p.Cache.LongestWait.Duration(), ShortOf: string(p.Cache.ShortOf),
			Name: p.Name, Waiting: p.Waiting, Desired: p.Desired, Capacity: float64(p.Capacity),
			Warnings:  len(p.Warnings) + len(s.Warnings),
			Ejections: p.Counts.Ejections, Returns: p.Counts.Returns, Restarts: p.Counts.Restarts,
		}
		for _, r := range s.Replicas {
			if r.Pool == p.Name {
				states[i].Replicas = append(states[i].Replicas, telemetry.ReplicaState{Name: r.Name, State: string(r.State), InFlight: r.InFlight, Cache: cacheState(r.Cache)})
			}
		}
	}
	return states
}
