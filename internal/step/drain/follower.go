package drain

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"muster/internal/record/lead"
	"muster/internal/record/store"
	"muster/internal/replica/fleet"
	"muster/internal/replica/pool"
)

// unread is the revision of a state that has to be read again.
const unread = -1

// sharing is the part of a Controller that concerns the other routers.
type sharing struct {
	// briefed is closed once the router knows what the leader has drained, before
	// which it must list no replica. placed is closed once it leads, has followed or is stopping.
	briefed, placed         chan struct{}
	markBriefed, markPlaced func()

	// The rest is guarded by Controller.mu.
	orders    []*order
	following following
	unfiled   map[string]*unfiled // by replica
}

// following is what a follower has been told, and how far it has got.
type following struct {
	orders   lead.Orders
	revision int64
	// canary is what a follower last told its pool, or nil.
	canary *lead.Canary
	// drains holds those begun here, by order. One that only the intent asks for has no ID.
	drains map[lead.Drain]*obedience
}

type obedience struct {
	cancel context.CancelFunc
	// serial is that of the member that it drains, or zero if there was none.
	serial int
	done   *lead.Drained
}

func newSharing() sharing {
	briefed, placed := make(chan struct{}), make(chan struct{})
	return sharing{
		briefed: briefed, markBriefed: sync.OnceFunc(func() { close(briefed) }),
		placed: placed, markPlaced: sync.OnceFunc(func() { close(placed) }),
		following: newFollowing(), unfiled: map[string]*unfiled{},
	}
}

func newFollowing() following {
	return following{revision: unread, drains: map[lead.Drain]*obedience{}}
}

// runFleet lets a router list no replica before it knows which are drained.
func (c *Controller) runFleet() error {
	select {
	case <-c.briefed:
		return c.fleet.Run(c.running, c.handle)
	case <-c.running.Done():
		return nil
	}
}

func isClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

// Follow routes as the leader does: by its orders, and by the stored intent,
// which it reads again if revision has changed. It changes no replica.
func (c *Controller) Follow(ctx context.Context, orders lead.Orders, revision int64) (err error) {
	c.mu.Lock()
	c.following.orders = orders
	c.guardCanaryLocked()
	current := c.following.revision == revision
	c.mu.Unlock()
	if !current {
		err = c.followState(ctx)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if errors.Is(err, errNotSynced) {
		err = nil
	} else if err == nil {
		c.following.revision = revision
		if c.intent.Format != 0 { // Until then, the first leader has stored nothing.
			c.markPlaced()
		}
	}
	c.obeyLocked()
	return err
}

var errNotSynced = errors.New("the fleet has not reported yet")

func (c *Controller) followState(ctx context.Context) error {
	record, err := c.opt.Store.State(ctx, c.pool.Name(), recordKey)
	if err == nil || errors.Is(err, store.ErrNotFound) {
		err = c.loadIntent(ctx)
	}
	if err != nil {
		return err
	}
	c.markBriefed()
	select {
	case <-c.synced:
	case <-time.After(time.Second): // The router must go on reporting.
		return errNotSynced
	}
	if shared, ok := c.fleet.(fleet.Shared); ok && c.traits.InPlace {
		return shared.Follow(record)
	}
	// All that this can do is to list and forget addresses.
	return c.fleet.Apply(ctx, fleet.Desired{Addresses: c.wanted().Addresses})
}

// keptOutLocked reports whether the intent, the leader or an unfiled drain has the replica out of rotation.
func (c *Controller) keptOutLocked(name string) bool {
	return slices.Contains(c.intent.Drained, name) || c.unfiled[name] != nil ||
		slices.ContainsFunc(c.following.orders.Drains, func(d lead.Drain) bool { return d.Replica == name })
}

// obeyLocked begins the drains that are asked for, and resumes every other replica.
func (c *Controller) obeyLocked() {
	if c.running.Err() != nil {
		return
	}
	f := &c.following
	asked := slices.Clone(f.orders.Drains)
	for _, name := range c.intent.Drained {
		// An order's timeout replaces the pool's own.
		if !slices.ContainsFunc(asked, func(d lead.Drain) bool { return d.Replica == name }) {
			asked = append(asked, lead.Drain{Replica: name})
		}
	}
	maps.DeleteFunc(f.drains, func(d lead.Drain, o *obedience) bool {
		m := c.findLocked(d.Replica)
		over := !slices.Contains(asked, d) || m != nil && m.serial != o.serial
		if over {
			o.cancel()
		}
		return over
	})
	for _, d := range asked {
		if f.drains[d] == nil {
			f.drains[d] = c.obeyDrainLocked(d)
		}
	}
	if c.shuttingDown.Load() {
		return
	}
	for _, r := range c.pool.Status().Replicas {
		if r.Lifecycle == pool.LifecycleWanted || c.keptOutLocked(r.Name) {
			continue
		}
		if m := c.findLocked(r.Name); m != nil && !m.leaving {
			_ = c.pool.Resume(r.Name) // It fails only for a replica that the pool does not list.
		}
	}
}

func (c *Controller) obeyDrainLocked(d lead.Drain) *obedience {
	ctx, cancel := context.WithCancel(c.running)
	o := &obedience{cancel: cancel}
	m := c.findLocked(d.Replica)
	if m == nil { // If it appears while the order stands, it is listed as drained.
		o.done = &lead.Drained{ID: d.ID}
		return o
	}
	o.serial = m.serial
	c.workers.Go(func() {
		if ctx.Err() != nil {
			return
		}
		timeout := d.Timeout.Duration()
		if d.Overtime > 0 { // No operator set it, so this router's own default holds.
			timeout = 0
		}
		report, err := c.pool.DrainWithin(ctx, d.Replica, timeout, nil)
		c.mu.Lock()
		defer c.mu.Unlock()
		switch {
		case err == nil || errors.Is(err, pool.ErrUnknownReplica):
			o.done = &lead.Drained{ID: d.ID, InFlight: report.InFlight, Moved: report.Moved, Failed: report.Failed, Left: report.Left}
			c.opt.Seat.Hurry()
		case c.following.drains[d] == o: // It was resumed under the order, so the next beat begins again.
			cancel()
			delete(c.following.drains, d)
		}
	})
	return o
}

// Drained lists the leader's orders that this router has carried out.
func (c *Controller) Drained() (done []lead.Drained) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for d, o := range c.following.drains {
		if d.ID != "" && o.done != nil {
			done = append(done, *o.done)
		}
	}
	return done
}

// noteFlags takes a follower's new flags, which count once it leads.
func (c *Controller) noteFlags() (ChangeReport, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.flags = c.asked
	return ChangeReport{Action: "reload", Outcome: Outcome{Summary: "The replicas follow the leader's settings."}}, nil
}

// follows reports whether the router has found its place, and that is behind another.
func (c *Controller) follows() bool { return isClosed(c.placed) && !c.Leads() && c.MayLead() }

// flagsTroubleLocked warns a follower whose flags would change the pool if it led.
func (c *Controller) flagsTroubleLocked() []string {
	seen := c.intent.Flags
	if !c.follows() || c.intent.Format == 0 ||
		c.flags.Spec.Version() == seen.Version && slices.Equal(slices.Sorted(slices.Values(c.flags.URLs)), seen.URLs) {
		return nil
	}
	return []string{"this router's settings name other replicas, or another start command, than the leader's; they take effect if it comes to lead"}
}

// elsewhere counts the other routers' requests, by replica.
func (c *Controller) elsewhere() map[string]int {
	inFlight := map[string]int{}
	for _, peer := range c.opt.Seat.Peers() {
		for _, part := range peer.Load.Replicas {
			if !peer.Silent {
				inFlight[part.Name] += part.InFlight
			}
		}
	}
	return inFlight
}
