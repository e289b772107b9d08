package model

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/mat"
)

// resize makes all of a step's costs larger or smaller together. A descent would
// make up for a change of speed with whichever costs the workload cannot tell apart.
func (f *fitter) resize(r Replica) Replica {
	least := f.loss(r)
	for _, factor := range []float64{1.2, 1.1, 1.05, 1.025, 1.012} {
		for _, factor := range []float64{factor, 1 / factor} {
			next := r
			for _, cost := range next.Terms()[1 : terms-1] { // the latencies are no part of a step
				*cost *= factor
			}
			if loss := f.loss(next); loss < least {
				r, least = next, loss
				break
			}
		}
	}
	return r
}

// descend fits the costs by Levenberg and Marquardt's method, keeping all but the latency from falling below zero.
func (f *fitter) descend(r Replica) Replica {
	const rounds, tries, settled = 20, 4, 0.01
	// A long stride sees past the jumps in the timings, but misjudges a replica near its limit.
	// The last meets no jump, and so alone finds the way between costs that have the same effect.
	strides := []float64{0.02, -0.005, 1e-7}
	differences := f.differences(r, nil)
	loss, damping := f.lossOf(r, differences), 1e-3
	slopes, spare := mat.NewDense(terms, len(differences), nil), make([]float64, 0, len(differences))
	take := func(next Replica) bool {
		spare = f.differences(next, spare)
		nextLoss := f.lossOf(next, spare)
		if nextLoss < loss {
			r, loss, differences, spare = next, nextLoss, spare, differences
			return true
		}
		return false
	}
	for round := 0; round < rounds && len(strides) > 0; round++ {
		curvature, gradient := f.linearize(r, strides[0], differences, slopes)
		from, before := r, loss
		for range tries {
			if take(f.moved(r, curvature, gradient, damping)) {
				damping /= 5
				break
			}
			damping *= 8
		}
		// Where most timings are outliers, a step falls far short, so it is doubled while that pays.
		for range tries {
			if r == from || !take(doubled(from, r)) {
				break
			}
		}
		if loss > (1-settled)*before {
			strides, damping = strides[1:], 1e-3
		}
	}
	return r
}

// doubled is as far beyond to as that is from from.
func doubled(from, to Replica) Replica {
	earlier := from.Terms()
	for i, cost := range to.Terms() {
		if *cost += *cost - *earlier[i]; i > 0 {
			*cost = max(*cost, 0)
		}
	}
	return to
}

// linearize gives the loss's curvature and gradient at r, with each cost in its own unit.
func (f *fitter) linearize(r Replica, stride float64, differences []float64, slopes *mat.Dense) (*mat.SymDense, *mat.VecDense) {
	weights := make([]float64, len(differences))
	for j, d := range differences {
		weights[j] = math.Sqrt(f.compared[j].weight * outlier / max(math.Abs(d), outlier))
	}
	curvature, gradient := mat.NewSymDense(terms, nil), mat.NewVecDense(terms, nil)
	for i, unit := range f.units.Terms() {
		if *unit == 0 {
			continue
		}
		nudged := r
		cost := nudged.Terms()[i]
		size := *cost / *unit
		nudge, slope := stride*(math.Abs(size)+0.25), pull*size
		if size+nudge < 0 {
			nudge = -nudge
		}
		*cost += nudge * *unit
		row := f.differences(nudged, slopes.RawRowView(i))
		for j, d := range differences {
			row[j] = (row[j] - d) / nudge * weights[j]
			slope += row[j] * d * weights[j]
		}
		gradient.SetVec(i, slope)
	}
	curvature.SymOuterK(1, slopes)
	return curvature, gradient
}

// moved takes one damped step. A cost that it would take below zero stops there, and the rest are solved for again.
func (f *fitter) moved(r Replica, curvature *mat.SymDense, gradient *mat.VecDense, damping float64) Replica {
	system, right := mat.DenseCopyOf(curvature), mat.VecDenseCopyOf(gradient)
	for i := range terms {
		system.Set(i, i, (1+damping)*system.At(i, i)+pull)
	}
	costs, units := r.Terms(), f.units.Terms()
	var step mat.VecDense
	var stopped []int
	for again := true; again; {
		if step.SolveVec(system, right) != nil || math.IsNaN(mat.Sum(&step)) {
			return r
		}
		again = false
		for i := 1; i < terms; i++ {
			if *costs[i] < step.AtVec(i)**units[i] && !slices.Contains(stopped, i) {
				system.SetRow(i, make([]float64, terms))
				system.Set(i, i, 1)
				right.SetVec(i, *costs[i] / *units[i])
				stopped, again = append(stopped, i), true
			}
		}
	}
	for i, cost := range costs {
		const negligible = 1e-6
		if *cost -= step.AtVec(i) * *units[i]; slices.Contains(stopped, i) || math.Abs(*cost) < negligible**units[i] {
			*cost = 0
		}
	}
	return r
}
