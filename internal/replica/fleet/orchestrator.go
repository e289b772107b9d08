package fleet

import (
	"context"
	"errors"
	"time"
)

// Orchestrator is a Fleet whose count and version are kept by a cluster, where
// others may change them too. So it is never told the whole of what is wanted,
// which would undo their changes: Apply does nothing, each method here writes
// one thing once, and a Declared event tells of every change, whoever made it.
//
// The cluster picks and ends replicas without asking. One is reported Leaving
// when its end has begun, and Terminate only says that it may be forgotten.
//
// A method that returns no error has reported its effect. While the cluster
// cannot be reached, errors wrap ErrAway.
type Orchestrator interface {
	Fleet
	// Refresh reads the declaration now, which shows that changes can be made.
	Refresh(ctx context.Context) error
	// Scale sets the count, and asks that victims be the first to go.
	Scale(ctx context.Context, count int, victims []string) error
	// StartCanary starts one replica of spec beside the declared ones, or keeps
	// the one that runs it already. The cluster ends it after life.
	StartCanary(ctx context.Context, spec Spec, life time.Duration) error
	// StopCanary ends the canary, if it is one of spec.
	StopCanary(ctx context.Context, spec Spec) error
	// Roll declares to in place of from, or wraps ErrSuperseded if neither is
	// declared. If the two are equal, every replica is replaced all the same.
	Roll(ctx context.Context, from, to Spec) error
	// Evict ends a replica as the drain of its machine would.
	Evict(ctx context.Context, name string) error
}

// Declaration is what an Orchestrator's cluster wants, and how far it has got.
type Declaration struct {
	// Name is how operators know it, such as "Deployment llm/engine".
	Name  string
	Spec  Spec
	Count int
	// Unavailable is how many replicas a roll may end before others are ready.
	Unavailable int
	// Paused is set while the cluster starts no roll.
	Paused bool
	// Gated is set if a replica finishes its requests when it is told to end.
	Gated bool
	// Instances leaves out those that are ending.
	Instances []Instance
}

// Instance is one replica as the cluster sees it. It is reported as Added only
// once it has an address.
type Instance struct {
	Name string
	// ID tells it from an earlier one of its name.
	ID string
	// Current is set if no roll is due to replace it.
	Current bool
	Canary  bool
	// Unready says why the cluster does not count it as ready, or is empty.
	Unready string
	// Stuck is set if waiting will not make it ready.
	Stuck bool
	// Log is its last words, masked.
	Log string
}

// ErrAway is wrapped while an Orchestrator's cluster does not answer.
var ErrAway = errors.New("the Kubernetes API server does not answer")

// ErrSuperseded is wrapped when another writer has declared a version of its own.
var ErrSuperseded = errors.New("someone else changed the version meanwhile, and muster follows that change")

// Host is a Fleet whose cluster may run routers too, and knows when one has ended.
type Host interface {
	// PodRuns reports whether a Pod of this name exists and has not ended.
	PodRuns(ctx context.Context, name string) (bool, error)
}
