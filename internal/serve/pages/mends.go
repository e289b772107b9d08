package pages

import (
	"cmp"
	"fmt"
	"math"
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

// toMeasure names a replica that `measure` will take, as a word of a command. alone says that it is the only one serving.
func (r *running) toMeasure(public bool) (name string, alone bool) {
	if r == nil {
		return "NAME", false
	}
	i := slices.IndexFunc(r.replicas, func(replica api.Replica) bool { return replica.State == pool.Drained })
	if i < 0 {
		i = slices.IndexFunc(r.replicas, func(replica api.Replica) bool { return replica.State == pool.Serving && !replica.Canary })
		alone = r.Serving == 1
	}
	if i < 0 || public && !ownName.MatchString(r.replicas[i].Name) {
		return "NAME", alone
	}
	return printable.Command([]string{r.replicas[i].Name}), alone
}

// measuring gives s the commands that measure one of the pool's replicas, for that target if one is given.
func (r *running) measuring(s Step, target string, public bool) Step {
	name, alone := r.toMeasure(public)
	if s.Command = "muster measure --replica " + name; target != "" {
		s.Command = printable.AddFlag(s.Command, "--target", target)
	}
	if alone {
		s.Command, s.Then = "muster drain "+name, s.Command
		s.Reason += " Its one replica must be drained for that, and answers no client until it is resumed."
	}
	return s
}

// measuring is given a target only where `measure` would not find the right one.
func (v *survey) measuring(s Step, target string) Step {
	if v.configured.ID == 0 {
		s.Command = printable.AddFlag("muster measure -- COMMAND", "--target", cmp.Or(target, v.measured.value.Target.String()))
		return s
	}
	return v.now.measuring(s, target, v.public)
}

// toSpare gives a pool that could not lose a replica one more, where a command can.
func (r *running) toSpare() string {
	for _, replica := range r.replicas {
		if replica.State == pool.Drained && r.Change == nil {
			return "muster resume " + printable.Command([]string{replica.Name})
		}
	}
	if r.Serving < r.Desired || r.Change != nil || r.Autoscale != nil || !slices.ContainsFunc(r.replicas, func(r api.Replica) bool { return r.Owned }) {
		return ""
	}
	needed := r.Desired
	if r.PerReplica > 0 {
		needed = max(needed, int(math.Ceil(float64(r.Live.Demand/r.PerReplica))))
	}
	return fmt.Sprintf("muster scale %d", needed+1-r.byAddress())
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
