package drain

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"muster/internal/base/pause"
	"muster/internal/base/unit"
	"muster/internal/record/change"
	"muster/internal/replica/pool"
)

const (
	lookEvery = 250 * time.Millisecond
	// minFailingTime is longer than the pool's longest back-off, so that a
	// replica has had its chance to come back.
	minFailingTime = 6 * time.Minute
)

// replaceHung restarts the owned replicas that only a restart can help. It
// takes no change lock: a restart alters neither the count nor the version.
func (t *term) replaceHung() {
	restarts := restarts{}
	for pause.For(t.leading, lookEvery) {
		replicas := t.snapshot()
		room := restarts.room(replicas, t.opt.StartTimeout)
		for _, r := range replicas {
			if why := beyondHelp(r, max(t.opt.StartTimeout, minFailingTime)); why != "" && room > 0 && t.claim(r.Name, true) {
				restarts[r.Name], room = time.Now(), room-1
				t.workers.Go(func() { t.replace(r.Name, why) })
			}
		}
	}
}

// restarts holds when each restart on suspicion began, until the replica is back.
type restarts map[string]time.Time

// room is how many more may begin. No more are under way than replicas serve,
// or one if none does: a pause that all of them share may end by itself, and
// those that were spared then serve at once.
func (under restarts) room(replicas []replica, startTimeout time.Duration) int {
	maps.DeleteFunc(under, func(name string, began time.Time) bool {
		return !slices.ContainsFunc(replicas, func(r replica) bool {
			starting := r.status.Health != pool.HealthPassing && !r.drained && r.failure() == nil && time.Since(began) < startTimeout
			return r.Name == name && (r.replacing || starting)
		})
	})
	// A replica that serves and has a reason is in doubt itself.
	sound := where(replicas, func(r replica) bool { return r.serving() && r.status.Reason == "" })
	return max(len(sound), 1) - len(under)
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
		return fmt.Sprintf("it was not serving for %s: %s", unit.Since(r.status.Since), r.status.Reason)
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

func (t *term) replace(name, why string) {
	by := change.Own("to restart it, because " + why)
	report, err := t.drain(t.leading, name, "hung", 0, by.Sayf)
	if err != nil { // It was resumed or removed meanwhile.
		t.claim(name, false)
		return
	}
	began := time.Now()
	if err = t.fleet.Restart(t.leading, name); err == nil {
		err = t.await(t.leading, func(replicas []replica) (bool, error) {
			return len(where(replicas, func(r replica) bool { return r.Name == name && r.replacing && !r.down })) == 0, nil
		})
	}
	if report.Stopped, report.Stop = err == nil, unit.Since(began); err != nil {
		report.Error = err.Error()
	}
	t.opt.Recorder.Record(t.drainEntry(by, &report))
}
