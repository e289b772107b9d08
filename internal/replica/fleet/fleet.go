// Package fleet is where replicas come from: the interface, and what its kinds have
// in common. Each kind is a package below it. Package local joins child, hook,
// listed and dns, and kube has the Pods of a Deployment, as an Orchestrator.
//
// A fleet is told what is wanted and reports what exists. It never stops a
// working replica by itself: it reports the replica as Leaving, and waits for
// Terminate, which the caller sends once the replica is drained.
package fleet

import (
	"context"
	"errors"
	"strings"
	"time"
)

// Fleet keeps a set of replicas in line with what is Desired.
type Fleet interface {
	// Run reports the replicas that already exist, then Synced, then every
	// change until ctx ends. It starts and stops nothing before the first
	// Apply, and leaves the replicas running when it returns. The events of
	// one replica arrive in order. report must not block or call the fleet.
	Run(ctx context.Context, report func(Event)) error
	// Apply replaces what is wanted. It is idempotent, and does not wait for
	// its effects, which arrive as events.
	Apply(ctx context.Context, want Desired) error
	// Terminate lets a drained, Leaving replica go. Gone follows once its last
	// process has ended. After an error the replica is still running, and has
	// been reported as Added again, or as Trouble if it is out of reach.
	Terminate(ctx context.Context, name string) error
	// Restart stops a drained replica and starts another in its place.
	Restart(ctx context.Context, name string) error
	// Stop ends every Owned replica, which the caller has drained, and waits
	// for them. The next Run and Apply bring them back under the same names.
	Stop(ctx context.Context) error
	// Check reports, as a invalid.Errorf error, why no replica could start from spec.
	Check(spec Spec) error
	// Fits reports, wrapping ErrDoesNotFit, that there is no room for count
	// managed replicas. No error is no promise: it judges by what runs now.
	Fits(count int) error
	// Traits says what the fleet can do. It never changes.
	Traits() Traits
	Faults
}

// Traits is what differs among fleets, as far as other packages must know.
type Traits struct {
	// Scales is set if Group counts may be chosen freely, up to Slots.
	Scales bool
	// InPlace is set if each Address is one slot that holds a managed replica,
	// so that a new version can start only where an old one has stopped.
	InPlace bool
	// Slots is how many managed replicas can exist at once; zero is no limit.
	Slots int
	// Local is set if it adopts the children that the state folder records for its pool.
	Local bool
	// Evicts is set if a replica can be ended as the drain of its machine would end it.
	Evicts bool
	// Grace is how long a replica that is killed or evicted may go on answering.
	Grace time.Duration
}

// Desired is the whole of what is wanted from a fleet.
type Desired struct {
	// Groups has one member, or more during a deploy. A managed replica whose
	// version no group names is unwanted.
	Groups []Group
	// Victims are the replicas to lose first where a group is too large. A
	// fleet may have to pick others, so callers drain what is reported Leaving.
	Victims []string
	// Addresses are replicas that someone else started.
	Addresses []Address
}

// Group is a number of replicas of one version.
type Group struct {
	Spec  Spec
	Count int
}

// Address is a replica given by URL.
type Address struct {
	Name string `json:"name"`
	URL  string `json:"url"`
}

// Replica is what a fleet knows about one replica.
type Replica struct {
	// Name is unique in the pool, and survives the replica's restarts.
	Name string
	URL  string
	// PID is zero unless the replica is a running child process.
	PID int
	// Spec is what it was started from; zero if it is not Managed.
	Spec Spec
	// Managed replicas count towards Groups, and can be deployed.
	Managed bool
	// Owned replicas are restarted when they hang, and end with Stop.
	Owned bool
	// Adopted is set if the replica was found running by Run.
	Adopted bool
	// Outdated is set if it was started under settings that have since
	// changed, such as the list of GPUs, and so should be replaced.
	Outdated bool
	// GPUs are the devices that it was given.
	GPUs []string
	// Slots is how many of the fleet's Slots it keeps from others; zero means one.
	Slots int
	// Started is when its present process was started, if known.
	Started time.Time

	// The rest is set only by an Orchestrator.
	// Unready says why it must get no new request, whatever muster's probes find.
	Unready string
	// Canary is set if it stands outside the declared replicas.
	Canary bool
	// Restarts is how often the cluster has started it again.
	Restarts int
}

// EventKind is what happened to a replica.
type EventKind string

const (
	// Added is a new process or address, also after a restart. It need not be ready.
	Added EventKind = "added"
	// Down is a replica that died or failed to start, and will be started again.
	Down EventKind = "down"
	// Leaving is a replica that is no longer wanted, and should be drained.
	Leaving EventKind = "leaving"
	// Gone is a replica that has ended for good; its slot is free.
	Gone EventKind = "gone"
	// Changed is a replica whose Unready or Restarts is no longer as reported.
	Changed EventKind = "changed"
	// Declared is an Orchestrator's new Declaration. It follows the events of
	// the replicas that it tells of, and the first precedes Synced.
	Declared EventKind = "declared"
	// Synced follows the replicas that existed before Run. It names no replica.
	Synced EventKind = "synced"
	// Trouble is a problem of the fleet's own, such as a failed look-up. It
	// names no replica. Empty Evidence means that the problem is over.
	Trouble EventKind = "trouble"
)

// Event is one change in a fleet.
type Event struct {
	Kind    EventKind
	Replica Replica
	// Evidence says why, in a few words without secrets.
	Evidence string
	// Topic says which Trouble this is about.
	Topic string
	// Log is the end of a Down replica's log, masked.
	Log string
	// Planned marks the Down that Restart causes, which is no crash.
	Planned bool
	// RetryIn is how long a Down replica waits before its next start.
	RetryIn time.Duration
	// Declaration goes with Declared, and must not be changed.
	Declaration Declaration
}

// Faults injures replicas for a drill. Every fault is undone by Thaw or a
// restart, and by the next Run if muster dies first.
type Faults interface {
	// Kill ends the replica with no warning. The fleet starts it again.
	Kill(ctx context.Context, name string) error
	// Freeze stops the replica from running, and leaves its port open.
	Freeze(ctx context.Context, name string) error
	// Slow makes the replica about factor times slower.
	Slow(ctx context.Context, name string, factor float64) error
	// Thaw undoes Freeze and Slow. It does nothing to a replica that is gone.
	Thaw(ctx context.Context, name string) error
}

// ErrDoesNotFit is wrapped when more replicas are wanted than there is room for.
var ErrDoesNotFit = errors.New("the count does not fit this machine")

// ErrUnsupported is wrapped by what a fleet cannot do to a replica. A drill
// reports such a scenario as skipped.
var ErrUnsupported = errors.New("not possible with these replicas")

// WithLog adds the end of a log to a message, indented.
func WithLog(message, log string) string {
	if log == "" {
		return message + "; its log is empty"
	}
	return message + "; its log ends:\n    " + strings.ReplaceAll(log, "\n", "\n    ")
}

// CompareNames orders replica names as people count: r2 before r10.
func CompareNames(a, b string) int {
	const digits = "0123456789"
	if order := strings.Compare(strings.TrimRight(a, digits), strings.TrimRight(b, digits)); order != 0 {
		return order
	}
	if len(a) != len(b) {
		return len(a) - len(b)
	}
	return strings.Compare(a, b)
}
