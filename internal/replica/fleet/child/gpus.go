package child

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"muster/internal/base/invalid"
	"muster/internal/base/secret"
	"muster/internal/replica/fleet"
)

// GPUs are the devices that child replicas may use. With none, children see
// whatever muster itself sees, and their number has no limit.
type GPUs struct {
	// Devices are as CUDA_VISIBLE_DEVICES names them: indexes or UUIDs.
	Devices []string
	// PerReplica is how many each replica gets; zero means one.
	PerReplica int
}

// Check reports a list that cannot be handed out, as a invalid.Errorf error.
func (g GPUs) Check() error {
	for i, device := range g.Devices {
		if device == "" || strings.ContainsAny(device, ", \t") {
			return invalid.Errorf("%q is not a device; write --gpus like 0,1,2,3", device)
		}
		if slices.Contains(g.Devices[:i], device) {
			return invalid.Errorf("--gpus names device %s twice; give each device once", device)
		}
	}
	switch {
	case g.PerReplica < 0:
		return invalid.Errorf("--gpus-per-replica is %d; give 1 or more", g.PerReplica)
	case g.PerReplica > 1 && len(g.Devices) == 0:
		return invalid.Errorf("--gpus-per-replica needs the devices to hand out; add --gpus, as in --gpus 0,1,2,3")
	case len(g.Devices) > 0 && g.Slots() == 0:
		return invalid.Errorf("--gpus-per-replica is %d, but --gpus names only %d; add devices, or lower it", g.PerReplica, len(g.Devices))
	}
	return nil
}

// Slots is how many replicas the devices can hold; zero if there are no devices.
func (g GPUs) Slots() int { return len(g.Devices) / max(g.PerReplica, 1) }

// take picks one replica's devices from those not busy. It hands out aligned
// runs of the list, since neighbouring devices usually share the fastest links.
func (g GPUs) take(busy []string) (devices []string, ok bool) {
	if len(g.Devices) == 0 {
		return nil, true
	}
	for _, slot := range g.slots() {
		if !overlap(slot, busy) {
			return slot, true
		}
	}
	return nil, false
}

func (g GPUs) slots() [][]string {
	return slices.Collect(slices.Chunk(g.Devices, max(g.PerReplica, 1)))[:g.Slots()]
}

// fits reports whether take could have handed out these devices.
func (g GPUs) fits(devices []string) bool {
	return len(devices)+len(g.Devices) == 0 ||
		slices.ContainsFunc(g.slots(), func(slot []string) bool { return slices.Equal(slot, devices) })
}

// blocked counts the slots that a holder of these devices keeps from others.
func (g GPUs) blocked(devices []string) int {
	return len(slices.DeleteFunc(g.slots(), func(slot []string) bool { return !overlap(slot, devices) }))
}

func overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(item string) bool { return slices.Contains(b, item) })
}

// checkCommand is CheckCommand, and also refuses {gpus} with no devices.
func (g GPUs) checkCommand(argv []string) error {
	if len(g.Devices) == 0 && fleet.Holds(argv, "{gpus}") {
		return invalid.Errorf("the command holds {gpus}, but there are no devices to hand out; add --gpus, as in --gpus 0,1,2,3")
	}
	return fleet.CheckCommand(argv)
}

// childLaunch fills in a child's command, and gives it its devices.
func childLaunch(c childRecord, key, log string) launch {
	port := strconv.Itoa(c.Port)
	return launch{
		argv: fleet.Expand(c.Spec.Command, "{port}", port, "{index}", strconv.Itoa(c.Index), "{name}", c.Name, "{gpus}", strings.Join(c.GPUs, ",")),
		env:  append(secret.ChildEnv(key), deviceVariables(c.Spec.Command, c.GPUs)...),
		log:  log, mark: mark{replica: c.Mark, port: port},
	}
}

var (
	numberedDevices = regexp.MustCompile(`^[\d.,]+$`)
	amdUUID         = regexp.MustCompile(`^GPU-[[:xdigit:]]{16}$`)
)

// deviceVariables picks the devices on NVIDIA's, AMD's and Intel's runtimes.
// AMD has two layers, and HIP, which also reads CUDA's variable, counts among the
// devices that ROCR leaves it: the same numbers in both would leave none.
func deviceVariables(command, gpus []string) []string {
	if len(gpus) == 0 {
		return nil
	}
	devices := strings.Join(gpus, ",")
	variables := []string{"CUDA_VISIBLE_DEVICES=" + devices}
	switch {
	case amdUUID.MatchString(gpus[0]) || fleet.Holds(command, "ROCR_VISIBLE_DEVICES={gpus}"):
		places := make([]string, len(gpus))
		for i := range places {
			places[i] = strconv.Itoa(i)
		}
		all := strings.Join(places, ",")
		return []string{"ROCR_VISIBLE_DEVICES=" + devices, "HIP_VISIBLE_DEVICES=" + all, "CUDA_VISIBLE_DEVICES=" + all}
	case fleet.Holds(command, "{gpus}") || !numberedDevices.MatchString(devices):
		return variables // The command picks by numbers that a mask would change, or they are NVIDIA's names.
	}
	return append(variables, "HIP_VISIBLE_DEVICES="+devices, "ZE_AFFINITY_MASK="+devices)
}
