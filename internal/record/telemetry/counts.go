package telemetry

import (
	"maps"
	"time"

	"muster/internal/base/slo"
	"muster/internal/base/unit"
)

// counts are a pool's counters and histograms. They are plain numbers under
// the pool's lock: the client library's vectors would hash label values and
// take an atomic for each of a dozen series on every request.
type counts struct {
	// replicas has "" for the requests that reached none.
	replicas  map[string]*replicaCounts
	errors    map[string]uint64
	synthetic uint64
}

type replicaCounts struct {
	endings                     map[ending]uint64
	met, missed                 uint64
	retries, continuations      uint64
	input, cached, output       uint64
	ttft, tpot, e2e, queueWaits histogram
}

type ending struct {
	route, outcome string
	status         int
}

func (c *counts) add(r *Request, judged, met bool) {
	if r.Synthetic {
		c.synthetic++
		return
	}
	if r.Error != "" {
		if c.errors == nil {
			c.errors = map[string]uint64{}
		}
		c.errors[r.Error]++
	}
	replica := c.replica(r.Replica)
	replica.endings[ending{r.Route, r.outcome(), r.Status}]++
	replica.retries += uint64(r.Retries)
	replica.continuations += uint64(r.Continuations)
	replica.input += uint64(max(r.Sample.InputTokens, 0))
	replica.cached += uint64(max(r.CachedTokens, 0))
	replica.output += uint64(max(r.Sample.OutputTokens, 0))
	switch {
	case !judged:
		return
	case met:
		replica.met++
	default:
		replica.missed++
	}
	replica.queueWaits.add(r.Wait)
	if r.Sample.Outcome == slo.Whole {
		replica.ttft.add(r.Sample.TTFT)
		replica.e2e.add(r.Sample.E2E)
		if r.Sample.TPOT > 0 {
			replica.tpot.add(r.Sample.TPOT)
		}
	}
}

func (c *counts) replica(name string) *replicaCounts {
	if found := c.replicas[name]; found != nil {
		return found
	}
	if len(c.replicas) > unit.MaxReplicas && name != "" {
		return c.replica("")
	}
	if c.replicas == nil {
		c.replicas = map[string]*replicaCounts{}
	}
	c.replicas[name] = &replicaCounts{endings: map[ending]uint64{}}
	return c.replicas[name]
}

// keepOnly drops the series of the replicas that have left, and starts those
// of new ones at zero, so that their first increase is seen.
func (c *counts) keepOnly(replicas []ReplicaState) {
	present := map[string]bool{"": true}
	for _, r := range replicas {
		present[r.Name] = true
		c.replica(r.Name)
	}
	maps.DeleteFunc(c.replicas, func(name string, _ *replicaCounts) bool { return !present[name] })
}

func (c *counts) clone() counts {
	copied := counts{replicas: map[string]*replicaCounts{}, errors: maps.Clone(c.errors), synthetic: c.synthetic}
	for name, r := range c.replicas {
		replica := *r
		replica.endings = maps.Clone(r.endings)
		copied.replicas[name] = &replica
	}
	return copied
}

// boundsMs are every histogram's upper bounds: from a fast token to a long answer.
var boundsMs = [...]int64{1, 5, 10, 20, 35, 50, 80, 125, 250, 500, 1000, 2000, 3000, 5000, 10_000, 30_000, 60_000, 300_000}

type histogram struct {
	buckets [len(boundsMs) + 1]uint64
	seconds float64
}

func (h *histogram) add(d time.Duration) {
	i := 0
	for i < len(boundsMs) && d > time.Duration(boundsMs[i])*time.Millisecond {
		i++
	}
	h.buckets[i]++
	h.seconds += float64(d) * 1e-9
}

// cumulative is the histogram as Prometheus wants it.
func (h *histogram) cumulative() (count uint64, buckets map[float64]uint64) {
	buckets = make(map[float64]uint64, len(boundsMs))
	for i, bound := range boundsMs {
		count += h.buckets[i]
		buckets[float64(bound)/1000] = count
	}
	return count + h.buckets[len(boundsMs)], buckets
}
