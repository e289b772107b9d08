package drill

import "cmp"

var _ = register(scenario{
	place: 30,
	name:  "hang", does: "freeze one replica with its port open, then let it run again",
	obstacle: needsProcesses,
	play: func(t *trial) error {
		victim, countHits, err := t.strike("freezing", t.Hold.Freeze)
		if err != nil {
			return err
		}
		if err = t.awaitLoss(); err == nil {
			t.endure()
		}
		countHits()
		return cmp.Or(err, t.thaw(victim))
	},
})

// thaw undoes a freeze or a slowdown, and waits for the victim to serve.
func (t *trial) thaw(victim string) error {
	t.say("letting %s run again", victim)
	if err := t.Hold.Thaw(t.ctx, victim); err != nil {
		return err
	}
	return t.awaitStrength()
}
