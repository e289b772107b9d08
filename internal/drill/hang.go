package drill

import "cmp"

var hang = scenario{
	name: "hang", does: "freeze one replica with its port open, then let it run again",
	obstacle: needsFaults,
	play: func(t *trial) error {
		victim, err := t.aimToLose(true)
		if err != nil {
			return err
		}
		earlier := t.seen.attemptsOn(victim).broken
		t.begin("freezing %s", victim)
		if err := t.Hold.Freeze(t.ctx, victim); err != nil {
			return err
		}
		if err = t.awaitLoss(); err == nil {
			t.endure()
		}
		t.result.Hit = t.seen.attemptsOn(victim).broken - earlier
		return cmp.Or(err, t.thaw(victim))
	},
}

// thaw undoes a freeze or a slowdown, and waits for the victim to serve.
func (t *trial) thaw(victim string) error {
	t.say("letting %s run again", victim)
	if err := t.Hold.Thaw(t.ctx, victim); err != nil {
		return err
	}
	return t.awaitStrength()
}
