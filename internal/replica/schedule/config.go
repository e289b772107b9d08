package schedule

import (
	"fmt"
	"time"

	"muster/internal/base/slo"
)

// Policy names a way to choose replicas.
type Policy string

// The policies that an operator can choose. The empty Policy means Work.
const (
	// Work weighs waiting prefill, running streams and probable cache hits.
	Work Policy = "work"
	// LeastInFlight picks the replica with the fewest open requests.
	LeastInFlight Policy = "least-in-flight"
	// RoundRobin takes the replicas in turn.
	RoundRobin Policy = "round-robin"
)

// ParsePolicy reads a policy's name; empty text is the default policy.
func ParsePolicy(name string) (Policy, error) {
	switch p := Policy(name); p {
	case "":
		return Work, nil
	case Work, LeastInFlight, RoundRobin:
		return p, nil
	default:
		return "", fmt.Errorf("policy %q is unknown; choose %s, %s or %s", name, Work, LeastInFlight, RoundRobin)
	}
}

// The queue's bounds where a Config leaves them zero.
const (
	DefaultMaxQueue      = 1024
	DefaultMaxQueueBytes = 256 << 20
	DefaultMaxWait       = 30 * time.Second
)

// Config is what the operator and the measurement say about a pool. The zero
// Config works: it has no target and no cap, and learns the prefill speed.
type Config struct {
	Policy Policy
	// Target lets Work hold requests and reorder them to meet it.
	Target slo.Target
	// Concurrency caps the requests on one replica. Zero means no cap.
	Concurrency int
	// ConcurrencyMeasured says that the cap is a measurement and not the
	// operator's word, so Work may double it on a replica that shows it has room.
	ConcurrencyMeasured bool
	// PrefillPerS is the measured prefill speed in tokens/s, a starting point
	// that live traffic corrects. Zero means that it is learned from nothing.
	PrefillPerS float64
	// MaxQueue, MaxQueueBytes and MaxWait bound the queue in requests, in bytes
	// of their bodies and in time.
	MaxQueue      int
	MaxQueueBytes int64
	MaxWait       time.Duration
}

func (c Config) withDefaults() Config {
	if c.Policy == "" {
		c.Policy = Work
	}
	if c.MaxQueue <= 0 {
		c.MaxQueue = DefaultMaxQueue
	}
	if c.MaxQueueBytes <= 0 {
		c.MaxQueueBytes = DefaultMaxQueueBytes
	}
	if c.MaxWait <= 0 {
		c.MaxWait = DefaultMaxWait
	}
	return c
}
