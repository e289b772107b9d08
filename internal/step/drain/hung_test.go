package drain

import (
	"testing"
	"time"

	"muster/internal/replica/pool"
)

func TestRestartsOnSuspicionAreNeverAllTogether(t *testing.T) {
	in := func(name string, state pool.State, health pool.Health, reason string) replica {
		r := replica{status: pool.ReplicaStatus{State: state, Health: health, Reason: reason}}
		r.Name, r.listed = name, true
		return r
	}
	hung := in("r3", pool.Unhealthy, pool.HealthFailing, "no output")
	kept := in("r2", pool.Serving, pool.HealthPassing, "no output; kept")
	starting, back := in("r1", pool.Warming, pool.HealthWarming, "starting"), in("r1", pool.Serving, pool.HealthPassing, "")
	for name, c := range map[string]struct {
		under    restarts
		replicas []replica
		want     int
	}{
		"none serves":             {restarts{}, []replica{kept, hung}, 1},
		"one is starting":         {restarts{"r1": time.Now()}, []replica{starting, kept, hung}, 0},
		"it is back":              {restarts{"r1": time.Now()}, []replica{back, kept, hung}, 1},
		"it will never start":     {restarts{"r1": time.Now().Add(-time.Hour)}, []replica{starting, kept, hung}, 1},
		"as many as serve at all": {restarts{}, []replica{back, in("r2", pool.Serving, pool.HealthPassing, ""), hung}, 2},
	} {
		if got := c.under.room(c.replicas, time.Minute); got != c.want {
			t.Errorf("%s: room for %d, want %d", name, got, c.want)
		}
	}
}
