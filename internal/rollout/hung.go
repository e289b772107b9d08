package rollout

import (
	"fmt"
	"time"

	"muster/internal/pool"
	"muster/internal/store"
)

const (
	lookEvery = 250 * time.Millisecond
	// minFailingTime is longer than the pool's longest back-off, so that a
	// replica has had its chance to come back.
	minFailingTime = 6 * time.Minute
)

// replaceHung restarts the owned replicas that only a restart can help. It
// takes no change lock: a restart alters neither the count nor the version.
func (c *Controller) replaceHung() {
	for pause(c.leading, lookEvery) {
		for _, r := range c.snapshot() {
			if why := beyondHelp(r, max(c.opt.StartTimeout, minFailingTime)); why != "" && c.claim(r.Name, true) {
				c.workers.Go(func() { c.replace(r.Name, why) })
			}
		}
	}
}

// beyondHelp says why a replica should be restarted, or nothing. One that the
// operator has drained is left as it is, since it may be under inspection.
func beyondHelp(r replica, patience time.Duration) string {
	switch {
	case !r.Owned || r.leaving || r.down || r.drained:
		return ""
	case r.status.Hung:
		return "it stayed hung"
	case r.status.Health == pool.HealthPassing || r.status.Problem != nil || r.status.Drift != nil:
		return "" // A restart would not mend a wrong key or model.
	case r.listed && time.Since(r.status.Since) > patience:
		return fmt.Sprintf("it was not serving for %s: %s", since(r.status.Since), r.status.Reason)
	default:
		return ""
	}
}

// claim marks a replica as being replaced or not, and reports whether that was news.
func (c *Controller) claim(name string, replacing bool) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	m := c.findLocked(name)
	if m == nil || m.replacing == replacing {
		return false
	}
	m.replacing = replacing
	return true
}

func (c *Controller) replace(name, why string) {
	by := By{Actor: store.Muster, Why: "to restart it, because " + why}
	report, err := c.drain(c.leading, name, "hung", 0, by.say)
	if err != nil { // It was resumed or removed meanwhile.
		c.claim(name, false)
		return
	}
	began := time.Now()
	if err = c.fleet.Restart(c.leading, name); err == nil {
		err = c.await(c.leading, func(replicas []replica) (bool, error) {
			return len(where(replicas, func(r replica) bool { return r.Name == name && r.replacing && !r.down })) == 0, nil
		})
	}
	if report.Stopped, report.Stop = err == nil, since(began); err != nil {
		report.Error = err.Error()
	}
	c.opt.Recorder.Record(c.drainEntry(by, &report))
}
