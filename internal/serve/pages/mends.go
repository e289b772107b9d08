package pages

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"muster/internal/base/printable"
	"muster/internal/record/store"
	"muster/internal/replica/pool"
	"muster/internal/serve/api"
	"muster/internal/step/drain"
)

// exampleTarget stands in for that of a pool which has none.
const exampleTarget = "ttft=2s,tpot=80ms"

// running is a pool as its server has it now.
type running struct {
	api.Pool
	replicas []api.Replica
}

// runningIn returns nil if there is no status, or it lacks the pool.
func runningIn(status *api.Status, name string) *running {
	if status == nil {
		return nil
	}
	own := status.Only(name)
	if len(own.Pools) != 1 {
		return nil
	}
	return &running{own.Pools[0], own.Replicas}
}

// byAddress counts the replicas that muster did not start, and that `scale` leaves out.
func (r *running) byAddress() (n int) {
	for _, replica := range r.replicas {
		if replica.Version == "" {
			n++
		}
	}
	return n
}

// ownName matches the names that muster gives. A Pod's or a host's is private.
var ownName = regexp.MustCompile(`^[a-z]\d+$`)

// toMeasure gives the flag that names a replica which `measure` will take.
func (r *running) toMeasure(public bool) string {
	if r == nil {
		return "--replica NAME"
	}
	in := func(state pool.State) int {
		return slices.IndexFunc(r.replicas, func(replica api.Replica) bool { return replica.State == state && !replica.Canary })
	}
	i := in(pool.Drained)
	if i < 0 {
		i = in(pool.Serving)
	}
	switch {
	case i < 0 || public && !ownName.MatchString(r.replicas[i].Name):
		return "--replica NAME"
	case r.Serving == 1 && r.replicas[i].State == pool.Serving: // It cannot be drained for the purpose.
		return "--url " + cmp.Or(when(public, "URL"), printable.Command([]string{r.replicas[i].URL}))
	}
	return "--replica " + printable.Command([]string{r.replicas[i].Name})
}

// measureCommand names a target only where `measure` would not find the right one.
func (v *survey) measureCommand(target string) string {
	flag := when(target != "", " --target "+printable.Command([]string{target}))
	if v.configured.ID != 0 {
		return "muster measure " + v.now.toMeasure(v.public) + flag
	}
	return "muster measure" + flag + " -- COMMAND"
}

// count is how many replicas the pool is meant to have, if that is known and not on the move.
func (v *survey) count() (replicas int, known bool) {
	if now := v.now; now != nil {
		return now.Desired, now.Change == nil && (now.Autoscale == nil || now.Autoscale.DryRun)
	}
	if !slices.Contains([]string{"", "off"}, v.setting("autoscale").Value) {
		return 0, false
	}
	changed := newest(v, store.KindChange, func(r *drain.ChangeReport) bool {
		return slices.Contains([]string{"scale", "add", "remove"}, r.Action)
	})
	if changed.ID > v.configured.ID || changed.ID != 0 && !v.configuredSince(changed.ID, "replicas") {
		return changed.value.To, true
	}
	replicas, err := strconv.Atoi(v.setting("replicas").Value)
	return replicas, err == nil && replicas > 0 && v.setting("command").Value != "" && v.setting("replica").Value == ""
}

// growCommand brings the pool to that many replicas.
func (v *survey) growCommand(replicas int) string {
	if v.setting("command").Value == "" && v.setting("deployment").Value == "" {
		return "muster add URL"
	}
	if v.now != nil && v.setting("command").Value != "" {
		replicas -= v.now.byAddress()
	}
	return fmt.Sprintf("muster scale %d", replicas)
}
