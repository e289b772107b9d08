package drain

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// This file is what becomes of an operator's drain when its replica is replaced.

// vacancy is a replica that an operator drained, and that has left.
type vacancy struct {
	name string
	// gpus may be why it was drained. They are those that no new replica has taken.
	gpus []string
	// inherited is set once a new replica is drained in its place.
	inherited bool
}

// forgetDrainLocked drops the drain of a replica that has left. The change under way remembers it.
func (c *Controller) forgetDrainLocked(m *member) {
	remembered := c.current != nil && slices.Contains(c.operatorsLocked().Drained, m.Name)
	c.keepDrainedLocked(m.Name, false)
	if !remembered {
		return
	}
	c.current.vacancies = append(c.current.vacancies, &vacancy{name: m.Name, gpus: slices.Clone(m.GPUs)})
	if c.operatorsLocked().Work.Phase != "" {
		c.noteGPUsLocked(m.Name, m.GPUs)
	}
}

// keepDrainedLocked changes the operator's intent, and a Hold's with it.
func (c *Controller) keepDrainedLocked(name string, drained bool) {
	c.intent.setDrained(name, drained)
	c.operatorsLocked().setDrained(name, drained)
	var gpus []string
	if m := c.findLocked(name); m != nil && drained {
		gpus = m.GPUs
	}
	c.noteGPUsLocked(name, gpus)
}

// inheritDrainLocked keeps out a new replica that has the GPUs of a drained one.
func (c *Controller) inheritDrainLocked(m *member) {
	ch := c.current
	if ch == nil {
		return
	}
	taken := func(gpu string) bool { return slices.Contains(m.GPUs, gpu) }
	for _, v := range ch.vacancies {
		if slices.ContainsFunc(v.gpus, taken) {
			v.gpus, v.inherited = slices.DeleteFunc(v.gpus, taken), true
			ch.warnings = append(ch.warnings, fmt.Sprintf("%s has the GPUs of %s, which was drained, so it is drained until `muster resume %[1]s`", m.Name, v.name))
			c.noteGPUsLocked(v.name, v.gpus)
			c.keepDrainedLocked(m.Name, true)
		}
	}
}

// warnOfVacancies tells of the drains that a deploy could not pass on.
func (ch *turn) warnOfVacancies() {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	for _, v := range ch.vacancies {
		switch {
		case len(v.gpus) > 0:
			ch.warnings = append(ch.warnings, fmt.Sprintf("%s was drained and is now gone, and a later replica may get its GPUs; "+
				"if they are at fault, take %s out of --gpus", v.name, strings.Join(v.gpus, ",")))
		case !v.inherited:
			ch.warnings = append(ch.warnings, v.name+" was drained and is now gone; no new replica is known to have its machine or GPUs, "+
				"so none is drained in its place, and `muster drain NAME` takes one out")
		}
		if ch.findLocked(v.name) == nil && !ch.stopping() {
			ch.noteGPUsLocked(v.name, nil)
		}
	}
	ch.vacancies = nil
}

// recallVacanciesLocked finds those of a deploy that an earlier muster began.
func (ch *turn) recallVacanciesLocked() {
	for name, gpus := range ch.intent.DrainedGPUs {
		if ch.findLocked(name) == nil {
			ch.vacancies = append(ch.vacancies, &vacancy{name: name, gpus: slices.Clone(gpus)})
		}
	}
	for _, m := range ch.members {
		if ch.inheritDrainLocked(m); ch.keptOutLocked(m.Name) {
			ch.workers.Go(func() { _, _ = ch.pool.DrainWithin(ch.running, m.Name, 0, nil) }) // It fails only if the replica goes or is resumed.
		}
	}
}

// noteGPUsLocked keeps a drained replica's devices, or with none forgets them.
func (c *Controller) noteGPUsLocked(name string, gpus []string) {
	in, all := c.operatorsLocked(), map[string][]string{}
	maps.Copy(all, in.DrainedGPUs)
	if all[name] = gpus; len(gpus) == 0 {
		delete(all, name)
	}
	in.DrainedGPUs, c.unsaved = all, true
}

// drainNotices say, before a deploy begins, what it will do to the drained replicas.
func (c *Controller) drainNotices(d *deployment) (notices []string) {
	for _, r := range where(c.managed(), func(r replica) bool { return r.drained && d.isOld(r) }) {
		after := "its successor serves"
		if c.traits.InPlace {
			after = "stays drained"
		} else if len(r.GPUs) > 0 {
			after = "a successor on its GPUs stays drained"
		}
		notices = append(notices, fmt.Sprintf("replace %s too, which is drained; %s", r.Name, after))
	}
	return notices
}
