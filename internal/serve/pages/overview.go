package pages

import (
	"context"
	"errors"
	"slices"
	"time"

	"muster/internal/base/printable"
	"muster/internal/record/store"
	"muster/internal/step/drain"
)

// Overview is where a pool's five steps stand.
type Overview struct {
	Pool  string `json:"pool"`
	Steps []Step `json:"steps"`
	// Removed marks a pool that left the configuration, and has not been measured, sized or served since.
	Removed bool `json:"removed,omitempty"`
}

// StepState says whether a step's artifact can be relied on.
type StepState string

// The states of a step.
const (
	Current StepState = "current"
	Missing StepState = "missing"
	Stale   StepState = "stale"
	Failed  StepState = "failed"
)

// Step is one step's current artifact.
type Step struct {
	// Name is measure, size, route, drain or drill.
	Name  string    `json:"name"`
	State StepState `json:"state"`
	Entry int64     `json:"entry,omitempty"`
	Time  time.Time `json:"time,omitzero"`
	// Figure is the artifact in a few words, and Detail completes it.
	Figure string `json:"figure,omitempty"`
	Detail string `json:"detail,omitempty"`
	// Reason says why a step is not current, and Command mends that.
	Reason  string `json:"reason,omitempty"`
	Command string `json:"command,omitempty"`
	// Then shows that the mend has worked, where that takes a second command.
	Then string `json:"then,omitempty"`
}

// Badge is the step's mark.
func (s Step) Badge() badge {
	return badge{string(s.State), map[StepState]tone{Current: good, Missing: plain, Stale: warn, Failed: bad}[s.State]}
}

func missing(reason, command string) Step {
	return Step{State: Missing, Reason: reason, Command: command}
}

func current(e store.Entry, figure, detail string) Step {
	return Step{State: Current, Entry: e.ID, Time: e.Time, Figure: figure, Detail: detail}
}

func (s Step) marked(state StepState, reason, command string) Step {
	s.State, s.Reason, s.Command = state, reason, command
	return s
}

func (s Step) inPool(pool string) Step {
	s.Reason = printable.WithFlag(s.Reason, "--pool", pool)
	for _, command := range []*string{&s.Command, &s.Then} {
		*command = when(*command != "", printable.AddFlag(*command, "--pool", pool))
	}
	return s
}

func (s Step) restated(u *rateUnit) Step {
	s.Figure, s.Detail, s.Reason = u.restate(s.Figure), u.restate(s.Detail), u.restate(s.Reason)
	return s
}

// Overviews returns the steps of one pool, or with no name of every pool that
// has taken one and is not removed. There is always at least one overview.
func (r Reader) Overviews(ctx context.Context, pool string) ([]Overview, error) {
	pools := []string{pool}
	if pool == "" {
		var err error
		if pools, err = r.pools(ctx); err != nil {
			return nil, err
		}
	}
	if len(pools) == 0 {
		pools = []string{store.DefaultPool}
	}
	var all []Overview
	for _, name := range pools {
		o, err := r.overview(ctx, name)
		if err != nil {
			return nil, err
		}
		all = append(all, o)
	}
	if slices.ContainsFunc(all, func(o Overview) bool { return !o.Removed }) {
		all = slices.DeleteFunc(all, func(o Overview) bool { return o.Removed })
	}
	begun := slices.DeleteFunc(slices.Clone(all), func(o Overview) bool {
		return !slices.ContainsFunc(o.Steps, func(s Step) bool { return s.Entry != 0 })
	})
	if len(begun) == 0 {
		return all, nil
	}
	return begun, nil
}

func (r Reader) overview(ctx context.Context, pool string) (Overview, error) {
	v := r.survey(ctx, pool)
	steps := r.steps(v)
	removed, err := drain.RemovedAfter(ctx, v.thread, pool, max(steps[0].Entry, steps[1].Entry, steps[2].Entry))
	return Overview{Pool: pool, Steps: steps, Removed: removed}, errors.Join(v.err, err)
}

func (r Reader) steps(v *survey) []Step {
	steps := []Step{v.measure(), v.size(), v.route(), v.drain(), v.drill()}
	for i, name := range []string{"measure", "size", "route", "drain", "drill"} {
		s := &steps[i]
		s.Name = name
		if v.pool != store.DefaultPool || r.Status != nil && len(r.Status.Pools) > 1 {
			*s = s.inPool(v.pool)
		}
		if r.Public {
			s.Figure, s.Detail, s.Reason = store.PublicText(s.Figure), store.PublicText(s.Detail), store.PublicText(s.Reason)
		}
	}
	return steps
}

// artifact is an entry with its data read. Its zero value means that there is none.
type artifact[T any] struct {
	store.Entry
	value T
}

// lookBack bounds the entries of one kind that are read to find the current one.
const lookBack = 200

// newest finds the pool's newest artifact of a kind that fits. An entry that
// cannot be decoded is passed over, so that one cannot take the page down.
func newest[T any](v *survey, kind store.Kind, fits func(*T) bool) artifact[T] {
	read := 0
	for e, err := range v.thread.All(v.ctx, store.Query{Pool: v.pool, Kinds: []store.Kind{kind}, Unredacted: true, Limit: 4}) {
		if v.err = errors.Join(v.err, err); err != nil || read == lookBack {
			break
		}
		read++
		if value, err := store.Decode[T](e); err == nil && (fits == nil || fits(&value)) {
			return artifact[T]{e, value}
		}
	}
	return artifact[T]{}
}
