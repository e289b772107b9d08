package child

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/shirou/gopsutil/v4/mem"

	"muster/internal/replica/fleet"
)

// MaxChildren bounds the child replicas of one pool, against a slip of the finger.
const MaxChildren = 256

func (f *Fleet) Fits(count int) error {
	f.mu.Lock()
	var running []process
	for _, c := range f.all {
		if c.Process.PID != 0 {
			running = append(running, c.Process)
		}
	}
	strays, started := f.strays, f.Ctx != nil
	f.mu.Unlock()
	if !started && f.gpus.Slots() > 0 {
		e, _ := survey(f.folder) // Run reports records that cannot be read.
		strays = e.foreign
	}
	var held []string
	for _, s := range strays {
		held = append(held, s.gpus...)
	}
	if room := f.gpus.Slots() - f.gpus.blocked(held); count > max(room, len(running)) && room < f.gpus.Slots() {
		return fmt.Errorf("%w: %d replicas are wanted, and the GPUs that are free have room for %d: %s", fleet.ErrDoesNotFit, count, room, strays[0].what)
	}
	return fitting(f.gpus, f.ports, running)(count)
}

// fitting judges a count by the GPUs, the ports, and the memory that the running engines use now.
func fitting(gpus GPUs, ports fleet.Ports, running []process) func(count int) error {
	ports = cmp.Or(ports, fleet.DefaultPorts)
	each, available := memoryOf(running)
	return func(count int) error {
		switch slots := gpus.Slots(); {
		case slots > 0 && count > slots:
			return fmt.Errorf("%w: %d replicas are wanted, and --gpus has room for %d; add devices, or ask for fewer", fleet.ErrDoesNotFit, count, slots)
		case count > ports.Count() && count <= MaxChildren:
			return fmt.Errorf("%w: %d replicas are wanted, and --ports %s has room for %d; widen it, or ask for fewer", fleet.ErrDoesNotFit, count, ports, ports.Count())
		case count > MaxChildren:
			return fmt.Errorf("%w: %d replicas are wanted, and muster starts at most %d for a pool; run them on other machines, and give their URLs",
				fleet.ErrDoesNotFit, count, MaxChildren)
		case count <= len(running):
			return nil
		default:
			return fitsMemory(count, len(running), each, available)
		}
	}
}

// memoryOf is what the smallest of the engines uses, and what the machine has left.
func memoryOf(running []process) (each, available uint64) {
	if len(running) == 0 {
		return 0, 0
	}
	sizes := make([]uint64, len(running))
	for i, p := range running {
		for _, m := range p.members() {
			sizes[i] += privateMemory(m.pid)
		}
	}
	if memory, err := mem.VirtualMemory(); err == nil {
		available = memory.Available
	}
	return slices.Min(sizes), available
}

// fitsMemory refuses nothing if either size is unknown, which is zero.
func fitsMemory(count, running int, each, available uint64) error {
	if each == 0 || available == 0 || uint64(count-running)*each <= available {
		return nil
	}
	return fmt.Errorf("%w: %d replicas are wanted, each takes %d MiB, and the %d MiB available leave room for %d in all; "+
		"ask for fewer, or run the rest on other machines and give their URLs",
		fleet.ErrDoesNotFit, count, each>>20, available>>20, running+int(available/each))
}
