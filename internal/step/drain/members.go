package drain

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"muster/internal/base/invalid"
	"muster/internal/base/secret"
	"muster/internal/base/unit"
	"muster/internal/replica/fleet"
	"muster/internal/replica/pool"
)

// member is a replica as the fleet has reported it. Controller.mu guards it.
type member struct {
	fleet.Replica
	// serial tells it from an earlier replica of the same name.
	serial  int
	version string
	// listed is false if the pool refused it.
	listed  bool
	leaving bool
	// down is set until it has been started again; lastDeath stays.
	down      bool
	lastDeath fleet.Event
	// lastRun is how long its last process lived.
	lastRun unit.Seconds
	// deaths counts them all, and crashes those since it last served.
	deaths, crashes, restarts int
	served                    bool
	// replacing is set while it is being restarted for having hung.
	replacing bool
}

// replica is a copy of a member, with what the pool knows of it.
type replica struct {
	member
	status pool.ReplicaStatus
	// drained is set if the intent keeps it out of rotation.
	drained bool
	// elsewhere counts the requests that other routers have on it.
	elsewhere int
}

func (r replica) serving() bool { return r.status.State == pool.Serving }

// handle takes one event from the fleet to the pool.
func (c *Controller) handle(event fleet.Event) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch event.Kind {
	case fleet.Synced:
		close(c.synced)
	case fleet.Trouble:
		c.troubles[event.Topic] = event.Evidence
	case fleet.Added:
		c.addedLocked(event.Replica)
	case fleet.Changed:
		m, _ := c.memberLocked(event.Replica)
		c.pool.SetUnready(m.Name, m.Unready)
	case fleet.Declared:
		c.declared = event.Declaration
		c.roller.followLocked()
	case fleet.Down:
		c.downLocked(event)
	case fleet.Leaving:
		c.leavingLocked(event.Replica)
	case fleet.Gone:
		c.goneLocked(event.Replica.Name)
	}
}

// memberLocked returns the member for a reported replica, which may be new.
func (c *Controller) memberLocked(reported fleet.Replica) (m *member, isNew bool) {
	m = c.findLocked(reported.Name)
	if isNew = m == nil; isNew {
		c.serial++
		m = &member{serial: c.serial}
		c.members = append(c.members, m)
	}
	m.Replica, m.version = reported, reported.Spec.Version()
	return m, isNew
}

func (c *Controller) findLocked(name string) *member {
	if i := slices.IndexFunc(c.members, func(m *member) bool { return m.Name == name }); i >= 0 {
		return c.members[i]
	}
	return nil
}

func (c *Controller) addedLocked(reported fleet.Replica) {
	m, isNew := c.memberLocked(reported)
	if m.down {
		m.restarts++
	} else {
		m.leaving = false // It is new, or could not be stopped.
	}
	if isNew {
		c.inheritDrainLocked(m)
	}
	if isNew || m.down {
		c.listLocked(m)
	}
	m.down, m.replacing = false, false
	if !m.leaving && !c.keptOutLocked(m.Name) && c.Leads() {
		_ = c.pool.Resume(m.Name) // It fails only for a replica that the pool refused.
	}
}

func (c *Controller) listLocked(m *member) {
	url := m.URL
	if c.trial != nil {
		url = c.trial.admit(c.pool, m)
	}
	c.guardCanaryLocked()
	err := c.pool.Add(pool.Member{
		Name: m.Name, URL: url, PID: m.PID, Adopted: m.Adopted, Version: m.version, Unready: m.Unready, Drained: c.keptOutLocked(m.Name),
	})
	if m.listed = err == nil; !m.listed {
		c.troubles[m.Name] = fmt.Sprintf("%s is left out: %v", m.Name, err)
	}
}

func (c *Controller) downLocked(event fleet.Event) {
	m, isNew := c.memberLocked(event.Replica)
	if isNew {
		c.listLocked(m) // So that status shows a replica that never started.
	}
	m.down = true
	evidence := event.Evidence
	if !event.Planned {
		m.lastDeath, m.lastRun = event, 0
		if !m.Started.IsZero() {
			m.lastRun = unit.Since(m.Started)
		}
		m.deaths++
		m.crashes++
		evidence = "it " + evidence
	}
	if event.RetryIn > 0 {
		evidence += fmt.Sprintf("; next start in %s", unit.Seconds(event.RetryIn))
	}
	c.pool.Gone(m.Name, evidence)
}

func (c *Controller) goneLocked(name string) {
	m := c.findLocked(name)
	if m == nil {
		return
	}
	c.members = slices.DeleteFunc(c.members, func(other *member) bool { return other == m })
	delete(c.troubles, name)
	c.guardCanaryLocked()
	_ = c.pool.Remove(name) // It fails only for a replica that the pool refused.
	// A drain outlives a shutdown, and the redeployment of an address.
	if m.leaving && !c.intent.lists(name) && slices.Contains(c.intent.Drained, name) {
		c.forgetDrainLocked(m)
	}
}

// snapshot returns every replica, oldest first.
func (c *Controller) snapshot() []replica {
	c.mu.Lock()
	defer c.mu.Unlock()
	statuses := map[string]pool.ReplicaStatus{}
	for _, status := range c.pool.Status().Replicas {
		statuses[status.Name] = status
	}
	replicas, elsewhere := make([]replica, len(c.members)), c.elsewhere()
	for i, m := range c.members {
		status := statuses[m.Name]
		if status.Health == pool.HealthPassing {
			m.served, m.crashes = true, 0
			if in := c.operatorsLocked(); m.Managed && m.Unready == "" && !in.Served && m.version == in.Spec.Version() {
				in.Served, c.unsaved = true, true
			}
		}
		replicas[i] = replica{member: *m, status: status, drained: slices.Contains(c.intent.Drained, m.Name), elsewhere: elsewhere[m.Name]}
	}
	return replicas
}

// managed returns the replicas that count towards the pool's strength.
func (c *Controller) managed() []replica {
	in := c.wanted()
	return where(c.snapshot(), func(r replica) bool {
		return r.Managed && !r.leaving && (!c.traits.InPlace || in.lists(r.Name))
	})
}

// await returns once done says so, or with its error or ctx's cause.
func (c *Controller) await(ctx context.Context, done func([]replica) (bool, error)) error {
	var failure error
	err := c.pool.Await(ctx, func(pool.Status) bool {
		var finished bool
		finished, failure = done(c.snapshot())
		return finished || failure != nil
	})
	return cmp.Or(failure, err)
}

// find looks a replica up by its name or its URL.
func (c *Controller) find(nameOrURL string) (replica, error) {
	url, _ := fleet.ParseReplicaURL(nameOrURL) // A name is no URL.
	replicas := c.snapshot()
	if i := slices.IndexFunc(replicas, func(r replica) bool { return r.Name == nameOrURL || r.URL == url }); i >= 0 {
		return replicas[i], nil
	}
	has := "no replicas"
	if len(replicas) > 0 {
		has = list(names(replicas))
	}
	return replica{}, invalid.Errorf("%w: %q is not in pool %s, which has %s",
		pool.ErrUnknownReplica, secret.MaskURL(nameOrURL), c.pool.Name(), has)
}

func where(replicas []replica, keep func(replica) bool) []replica {
	return slices.DeleteFunc(slices.Clone(replicas), func(r replica) bool { return !keep(r) })
}

func names(replicas []replica) []string {
	all := make([]string, len(replicas))
	for i, r := range replicas {
		all[i] = r.Name
	}
	return all
}

// cheapestFirst orders replicas by how little is lost with them: those out of
// rotation, then those with the least in flight, then the newest.
func cheapestFirst(replicas []replica) []replica {
	cost := func(r replica) int {
		if !r.serving() {
			return -1
		}
		return r.status.InFlight + r.elsewhere
	}
	return slices.SortedFunc(slices.Values(replicas), func(a, b replica) int {
		return cmp.Or(cost(a)-cost(b), fleet.CompareNames(b.Name, a.Name))
	})
}
