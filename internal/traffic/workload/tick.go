package workload

import (
	"slices"
	"time"
)

// clockTick finds the step of a coarse clock in sorted times: one on which most
// requests share their time with another. It is zero for a fine clock.
func clockTick(times []time.Duration) time.Duration {
	const enoughSteps = 10_000
	var steps []time.Duration
	ties := 0
	for i := 1; i < len(times); i++ {
		if step := times[i] - times[i-1]; step <= tickJitter {
			ties++
		} else if len(steps) < enoughSteps {
			steps = append(steps, step)
		}
	}
	if len(steps) < 3 || ties*2 < len(times) {
		return 0
	}
	slices.Sort(steps)
	// A clock's steps are multiples of its tick, and the tick itself is common.
	// Batches that arrive together on a fine clock have no such floor.
	tick := steps[len(steps)/4].Round(time.Millisecond)
	if steps[len(steps)/100] < tick-tick/20 {
		return 0
	}
	return tick
}

// tickJitter is how far apart two times may be and still be one tick: published
// traces were rounded to milliseconds after their coarse clock was read.
const tickJitter = 2 * time.Millisecond

// spread spaces the sorted times that share a tick evenly across it, so that a
// coarse clock does not look like bursts. It keeps their order.
func spread(times []time.Duration, tick time.Duration) {
	for start := 0; tick > 0 && start < len(times); {
		end := start + 1
		for end < len(times) && times[end]-times[start] <= tickJitter {
			end++
		}
		width := tick
		if end < len(times) {
			width = min(tick, times[end]-times[start])
		}
		for i := start + 1; i < end; i++ {
			times[i] = times[start] + width/time.Duration(end-start)*time.Duration(i-start)
		}
		start = end
	}
}
