package model

import "math"

// A comparison is one timing of one observation, and how much it counts.
type comparison struct {
	index int
	// writing picks the time from the first token to the last, and not the TTFT.
	writing bool
	weight  float64
	// probe is as in Observation, and lone marks one that had the replica to itself.
	probe, lone bool
}

// setComparisons lets the workload outvote the probes as it comes in. Where the
// formula cannot suit both, it is at the workload that it must be right. Lone
// probes together weigh at least loneShare of the workload: nothing else tells
// the costs apart where all of the workload has one length.
func (f *fitter) setComparisons(loneShare float64) {
	const probesShare, leastWeight = 0.25, 0.02
	f.compared = f.compared[:0]
	isLone := func(i int) bool {
		return f.seen[i].Probe && f.seen[i].Began && f.seen[i].Found == 0 && (i+1 == len(f.seen) || f.seen[i+1].Found == 0)
	}
	var probes, lone float64
	for i, o := range f.seen {
		if o.Probe {
			probes++
		}
		if isLone(i) {
			lone++
		}
	}
	workload := float64(len(f.seen)) - probes
	for i, o := range f.seen {
		c := comparison{index: i, weight: 1, probe: o.Probe, lone: isLone(i)}
		if c.probe {
			c.weight = min(max(probesShare*workload/probes, leastWeight), 1)
		}
		if c.lone {
			c.weight = max(c.weight, loneShare*workload/lone)
		}
		if o.Began {
			f.compared = append(f.compared, c)
		}
		if c.writing = true; o.streamed() {
			f.compared = append(f.compared, c)
		}
	}
}

func (o *Observation) streamed() bool { return o.Ended && o.Output > 1 && !o.OnePiece }

// differences gives, for each comparison, about the logarithm of the model's
// timing over the live one. It overwrites into.
func (f *fitter) differences(r Replica, into []float64) []float64 {
	p := r.player()
	p.smooth, into = true, into[:0]
	timings := f.replay(p)
	for _, c := range f.compared {
		played, live := timings[c.index].TTFT, f.seen[c.index].TTFT
		if c.writing {
			played, live = timings[c.index].E2E-played, f.seen[c.index].E2E-live
		}
		usual := (max(played, 0) + live) / 2
		// A stall can make a lone probe slow, but nothing makes it fast. So there is no
		// bound on how wrong a model is that takes longer, and no cost can grow unchecked.
		if c.lone {
			usual = min(usual, live)
		}
		into = append(into, (played-live)/(usual+f.blur))
	}
	f.discountProbesPace(into)
	return into
}

// discountProbesPace takes out of the probes' differences what they have in common. The
// probes come first, and a machine may then have been cooler, or its neighbours
// quieter. So they give the costs their proportions, and the workload their size.
func (f *fitter) discountProbesPace(differences []float64) {
	const mostApart = 0.4
	var sum, weight, workload float64
	for j, c := range f.compared {
		if c.probe {
			sum, weight = sum+c.weight*min(max(differences[j], -mostApart), mostApart), weight+c.weight
		} else {
			workload++
		}
	}
	for j, c := range f.compared {
		if c.probe {
			differences[j] -= sum / weight * workload / float64(len(f.compared))
		}
	}
}

func (f *fitter) loss(r Replica) float64 {
	return f.lossOf(r, f.differences(r, make([]float64, 0, len(f.compared))))
}

// huber grows only in proportion beyond outlier, so that a stall is not taken for a cost.
func huber(difference float64) float64 {
	near := min(math.Abs(difference), outlier)
	return near * (2*math.Abs(difference) - near)
}

func (f *fitter) lossOf(r Replica, differences []float64) (loss float64) {
	for j, d := range differences {
		loss += f.compared[j].weight * huber(d)
	}
	units := f.units.Terms()
	for i, cost := range r.Terms() {
		if *units[i] > 0 {
			loss += pull * (*cost / *units[i]) * (*cost / *units[i])
		}
	}
	return loss
}
