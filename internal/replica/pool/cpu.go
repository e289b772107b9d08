package pool

import (
	"context"
	"time"

	"github.com/shirou/gopsutil/v4/process"

	"muster/internal/base/pause"
)

const (
	// busyShare of one core is more than answering probes takes, and less than a
	// compiler gets on a crowded machine.
	busyShare = 0.05
	// busyMemory bridges the lulls of a process that works in bursts.
	busyMemory = 10 * time.Second
)

// watchCPU notes whether a silent replica's processes are computing.
func (p *Pool) watchCPU(ctx context.Context, r *replica) {
	var before map[int32]float64
	var sampledAt, busyUntil time.Duration
	for pause.For(ctx, probeInterval) {
		p.mu.Lock()
		silent := r.challenged
		p.unlock()
		if !silent {
			before, busyUntil = nil, 0
			continue
		}
		times, now, used := p.cpuTimes(ctx, r.PID), p.now(), 0.0
		for pid, seconds := range times {
			used += max(seconds-before[pid], 0)
		}
		if before != nil && used >= busyShare*(now-sampledAt).Seconds() {
			busyUntil = now + busyMemory
		}
		before, sampledAt = times, now
		p.mu.Lock()
		r.busy = r.challenged && now < busyUntil
		p.unlock()
	}
}

// cpuTimes gives the seconds of CPU that a process and each of its descendants
// have used. Those that cannot be read are left out.
func cpuTimes(ctx context.Context, pid int) map[int32]float64 {
	pids, _ := process.PidsWithContext(ctx)
	children := map[int32][]int32{}
	for _, child := range pids {
		if parent, err := (&process.Process{Pid: child}).PpidWithContext(ctx); err == nil {
			children[parent] = append(children[parent], child)
		}
	}
	times := map[int32]float64{}
	for family := []int32{int32(pid)}; len(family) > 0; family = family[1:] {
		member := family[0]
		if used, err := (&process.Process{Pid: member}).TimesWithContext(ctx); err == nil {
			times[member] = used.User + used.System
		}
		family = append(family, children[member]...)
		delete(children, member)
	}
	return times
}
