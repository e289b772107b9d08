package store

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"muster/internal/base/unit"
)

// publicSummary words an entry whose Data is already public. Where a kind's
// summary can quote a command, an error or a log, it is written anew from that data.
func (e Entry) publicSummary() string {
	field := gjson.ParseBytes(e.Data).Get
	seconds := func(name string) unit.Seconds { return unit.Seconds(field(name).Float() * float64(time.Second)) }
	replica := field("replica").Str
	if replica == hiddenValue || replica == "" {
		replica = "a replica"
	}
	failed := field("error").Str != ""

	switch e.Kind {
	case KindNote, KindMeasurement, KindSizing, KindToken, KindRedaction:
		return PublicText(e.Summary)
	case KindConfiguration:
		return configurationSummary(field("changes").Array(), len(field("settings").Array()))
	case KindDrain:
		if failed {
			return fmt.Sprintf("The drain of %s did not end well.", replica)
		}
		lost := ""
		if n := field("failed").Int(); n > 0 {
			lost = fmt.Sprintf(", %d failed", n)
		}
		return fmt.Sprintf("Drained %s in %s (timeout %s), with %s in flight%s and %d interrupted.", replica,
			seconds("drain_s"), seconds("timeout_s"), unit.Count(int(field("in_flight").Int()), "request"), lost, field("interrupted").Int())
	case KindChange:
		text := fmt.Sprintf("The change (%s) %s", cmp.Or(field("action").Str, "other"), either(failed, "failed", "was made"))
		if from, to := field("from").Int(), field("to").Int(); from != to {
			text += fmt.Sprintf(": from %d to %s", from, unit.Count(int(to), "replica"))
		}
		return text + "."
	case KindDeploy:
		return fmt.Sprintf("The %s of version %s ended after %s: %s.", cmp.Or(field("action").Str, "deploy"), field("to.id").Str,
			seconds("took_s"), cmp.Or(strings.ReplaceAll(field("result").Str, "-", " "), "failed"))
	case KindDrill:
		var scenarios []string
		for _, s := range field("scenarios").ForEach {
			lost := either(s.Get("ended_with_error").Int() > 0, ", with streams lost that cannot be continued", "")
			scenarios = append(scenarios, s.Get("name").Str+" "+s.Get("status").Str+lost)
		}
		return fmt.Sprintf("The drill %s%s: %s.", either(field("passed").Bool(), "passed", "failed"),
			either(field("simulated").Bool(), " (simulated)", ""), cmp.Or(strings.Join(scenarios, "; "), "no scenario ran"))
	case KindCheck:
		var skipped []string
		for _, name := range field(`findings.#(level=="skipped")#.check`).ForEach {
			skipped = append(skipped, name.Str)
		}
		return "The check " + either(field("passed").Bool(), "passed.", "failed.") + either(skipped != nil, " It skipped these: "+strings.Join(skipped, ", ")+".", "")
	case KindHealth:
		return fmt.Sprintf("The health of %s changed: %s.", replica, field("kind").Str)
	case KindAutoscale:
		return fmt.Sprintf("%s from %d to %d: %s.", either(failed, "Could not scale", either(field("dry_run").Bool(), "Would scale", "Scaling")),
			field("from").Int(), field("to").Int(), field("sum").Str)
	case KindStore:
		return either(field("backup").Exists(), "Restored a backup of the thread.", "Moved the store.")
	}
	return hiddenValue
}

func configurationSummary(changes []gjson.Result, settings int) string {
	if len(changes) == 0 || len(changes) == settings {
		return "Put a configuration in force."
	}
	keys := make([]string, len(changes))
	for i, change := range changes {
		keys[i] = change.Get("key").Str
	}
	return "Changed the configuration: " + strings.Join(keys, ", ") + "."
}

func either(condition bool, yes, no string) string {
	if condition {
		return yes
	}
	return no
}
