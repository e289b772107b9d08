package drain

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"muster/internal/base/pause"
	"muster/internal/base/secret"
	"muster/internal/record/change"
	"muster/internal/record/store"
	"muster/internal/replica/fleet"
)

const (
	intentKey    = "intent"
	intentFormat = 1
	// storeTimeout bounds one write, so that a locked store delays nothing for long.
	storeTimeout = 10 * time.Second
	storeTrouble = "store"
)

// intent is what the operator wants of a pool. It holds commands with their
// secrets, so it is kept as state and never in an entry. It says nothing about
// processes, so any router that shares the store can act on it.
type intent struct {
	Format int `json:"format"`
	// Flags is what the flags said when they were last acted on. The rest
	// overrides a flag only for as long as the flag still says that.
	Flags seenFlags `json:"flags"`

	Spec     fleet.Spec `json:"spec,omitzero"`
	Previous fleet.Spec `json:"previous,omitzero"`
	// Served is set once a replica of Spec has served, which makes it worth rolling back to.
	Served    bool            `json:"served,omitempty"`
	Count     int             `json:"count"`
	Addresses []fleet.Address `json:"addresses,omitempty"`
	// Named counts the names given to addresses.
	Named   int      `json:"named,omitempty"`
	Drained []string `json:"drained,omitempty"`
	// DrainedGPUs has the devices of each drained replica, and keeps them until the deploy
	// that retired it has ended, which may be in another muster. It is replaced whole, never changed.
	DrainedGPUs map[string][]string `json:"drained_gpus,omitempty"`
	// Work is the change that has begun and not ended.
	Work work `json:"work,omitzero"`
	// Loan is replaced whole, never changed.
	Loan *loan `json:"loan,omitempty"`
}

type seenFlags struct {
	Version  string   `json:"version,omitempty"`
	Replicas int      `json:"replicas"`
	URLs     []string `json:"urls,omitempty"`
}

// work is enough of a change for another muster to finish it, and to say whose it was.
type work struct {
	Action string      `json:"action"`
	What   string      `json:"what"`
	Actor  store.Actor `json:"actor"`
	Why    string      `json:"why,omitempty"`
	// Victims are the replicas that a removal chose.
	Victims []string `json:"victims,omitempty"`

	// The rest is a deploy's. Spec stays the old version until it has succeeded.
	Target  fleet.Spec           `json:"target,omitzero"`
	Phase   phase                `json:"phase,omitempty"`
	Options change.DeployOptions `json:"options,omitzero"`
	// FromFlags is set if a changed flag asked for Target.
	FromFlags bool `json:"from_flags,omitempty"`
	// Failure is why the deploy is being undone.
	Failure string `json:"failure,omitempty"`
}

type phase string

const (
	phaseCanary  phase = "canary"
	phaseRolling phase = "rolling"
	phaseUndoing phase = "undoing"
)

func (in intent) clone() intent {
	in.Addresses, in.Drained = slices.Clone(in.Addresses), slices.Clone(in.Drained)
	return in
}

// merge lets each flag that has changed override what the operator changed. It
// reports whether flags.Spec must be deployed over replicas that are running.
func (in *intent) merge(flags Flags, running bool) (deploy bool) {
	if flags.Spec.IsZero() {
		flags.Replicas, in.Count = 0, 0
	}
	if flags.Replicas != in.Flags.Replicas && (!flags.Unsized || !running) {
		in.Count = flags.Replicas
	}
	in.Flags.Replicas = flags.Replicas
	if urls := slices.Sorted(slices.Values(flags.URLs)); !slices.Equal(urls, in.Flags.URLs) {
		in.Flags.URLs = urls
		in.Addresses = slices.DeleteFunc(in.Addresses, func(a fleet.Address) bool { return !slices.Contains(urls, a.URL) })
		for _, url := range flags.URLs {
			in.addURL(url)
		}
	}
	switch version := flags.Spec.Version(); {
	case version == in.Flags.Version:
		if in.Work.FromFlags { // The flag was changed back.
			in.Work = work{}
		}
	case flags.Spec.SameCommand(in.Spec):
		in.Flags.Version = version
	case running && in.Work.Phase != "" && flags.Spec.SameCommand(in.Work.Target):
		in.Work.FromFlags = true
	case running && !in.Spec.IsZero() && !flags.Spec.IsZero():
		return true
	default:
		in.adopt(flags.Spec)
		in.Flags.Version, in.Work = version, work{}
	}
	return false
}

// begin notes a change that is not a deploy. A deploy that could be neither
// finished nor undone keeps its place, so that the next start sees to it.
func (in *intent) begin(w work) {
	if in.Work.Phase == "" {
		in.Work = w
	}
	in.Work.Victims = w.Victims
}

// end notes that a change that is not a deploy is over.
func (in *intent) end() { in.begin(work{}) }

// adopt makes spec the pool's version.
func (in *intent) adopt(spec fleet.Spec) {
	if in.Served {
		in.Previous = in.Spec
	}
	in.Spec, in.Served = spec, false
}

// addURL returns the address of url, which it adds if it is new.
func (in *intent) addURL(url string) fleet.Address {
	if i := slices.IndexFunc(in.Addresses, func(a fleet.Address) bool { return a.URL == url }); i >= 0 {
		return in.Addresses[i]
	}
	in.Named++
	address := fleet.Address{Name: "u" + strconv.Itoa(in.Named), URL: url}
	in.Addresses = append(in.Addresses, address)
	return address
}

func (in *intent) lists(name string) bool {
	return slices.ContainsFunc(in.Addresses, func(a fleet.Address) bool { return a.Name == name })
}

func (in *intent) dropAddress(name string) {
	in.Addresses = slices.DeleteFunc(in.Addresses, func(a fleet.Address) bool { return a.Name == name })
	in.setDrained(name, false)
}

func (in *intent) setDrained(name string, drained bool) {
	in.Drained = slices.DeleteFunc(in.Drained, func(other string) bool { return other == name })
	if drained {
		in.Drained = append(in.Drained, name)
	}
}

// strength is how many managed replicas are wanted.
func (c *Controller) strength(in intent) int {
	if c.traits.InPlace {
		return len(in.Addresses)
	}
	return in.Count
}

// size is how many replicas are wanted in all.
func (c *Controller) size(in intent) int {
	if c.traits.InPlace {
		return len(in.Addresses)
	}
	return in.Count + len(in.Addresses)
}

// loadIntent takes the stored intent, if there is one yet.
func (c *Controller) loadIntent(ctx context.Context) error {
	data, err := c.opt.Store.State(ctx, c.pool.Name(), intentKey)
	if errors.Is(err, store.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	var in intent
	if err := json.Unmarshal(data, &in); err != nil {
		return fmt.Errorf("read the intent of pool %s: %w", c.pool.Name(), err)
	}
	if in.Format > intentFormat {
		return fmt.Errorf("the intent of pool %s was stored by a newer muster (format %d); upgrade this one", c.pool.Name(), in.Format)
	}
	for _, spec := range []fleet.Spec{in.Spec, in.Previous, in.Work.Target} {
		secret.RegisterCommand(spec.Command)
	}
	c.edit(func(present *intent) {
		*present = in
		c.roller.followLocked()
	})
	return nil
}

// wanted returns a copy of the intent.
func (c *Controller) wanted() intent {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.intent.clone()
}

// edit changes the intent in memory, and returns how it was before.
func (c *Controller) edit(change func(*intent)) (before intent) {
	c.mu.Lock()
	defer c.mu.Unlock()
	before = c.intent.clone()
	change(&c.intent)
	c.unsaved = c.unsaved || c.kept == nil
	return before
}

// commit stores a change of the intent, or leaves the intent as it was.
func (c *Controller) commit(change func(*intent)) error {
	c.mu.Lock()
	trouble, held := c.troubles[storeTrouble], c.kept != nil
	c.mu.Unlock()
	switch {
	case held:
		c.edit(change)
		return nil
	case trouble != "":
		return fmt.Errorf("nothing was changed: %s", trouble)
	}
	before := c.edit(change)
	if err := c.save(); err != nil {
		c.edit(func(in *intent) {
			// Drains and resumes that came meanwhile stand.
			dropped := slices.DeleteFunc(before.Drained, func(name string) bool { return !before.lists(name) || in.lists(name) })
			before.Drained, before.DrainedGPUs = append(dropped, in.Drained...), in.DrainedGPUs
			*in = before
		})
		return fmt.Errorf("nothing was changed, because the change could not be stored: %w", err)
	}
	return nil
}

// note changes the intent whether or not the store can be written now.
func (c *Controller) note(change func(*intent)) {
	c.edit(change)
	c.trySave()
}

func (c *Controller) trySave() {
	if !c.storeInTrouble() {
		_ = c.save() // Status shows the trouble, and keepSaved tries again.
	}
}

func (c *Controller) save() error {
	c.saving.Lock()
	defer c.saving.Unlock()
	c.mu.Lock()
	in, unsaved := c.operatorsLocked().clone(), c.unsaved
	c.unsaved = false
	c.mu.Unlock()
	if !unsaved {
		return nil
	}
	in.Format = intentFormat
	ctx, cancel := context.WithTimeout(c.running, storeTimeout)
	defer cancel()
	err := c.latest.Load().seat.PutState(ctx, intentKey, store.Encode(in))

	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.troubles, storeTrouble)
	if err != nil {
		c.unsaved = true
		c.troubles[storeTrouble] = fmt.Sprintf("the store cannot be written, so only drain and resume are accepted: %v", err)
	}
	return err
}

// operatorsLocked is the intent without what a Hold has changed.
func (c *Controller) operatorsLocked() *intent {
	if c.kept != nil {
		return c.kept
	}
	return &c.intent
}

func (c *Controller) storeInTrouble() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.troubles[storeTrouble] != ""
}

func (t *term) keepSaved() {
	for pause.For(t.leading, time.Second) {
		_ = t.save() // Status shows the trouble.
	}
}
