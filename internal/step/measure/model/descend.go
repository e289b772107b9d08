package model

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/mat"
)

// descend fits the costs by Levenberg and Marquardt's method, keeping all but the latency from falling below zero.
func (f *fitter) descend(r Replica) Replica {
	const rounds, tries, settled = 20, 4, 0.01
	const longestStride, shortestStride = 0.02, 0.001
	differences := f.differences(r, nil)
	loss, damping := f.lossOf(r, differences), 1e-3
	slopes, spare := mat.NewDense(terms, len(differences), nil), make([]float64, 0, len(differences))
	for round, stride := 0, longestStride; round < rounds && math.Abs(stride) >= shortestStride; round++ {
		curvature, gradient := f.linearize(r, stride, differences, slopes)
		before := loss
		for range tries {
			next := f.moved(r, curvature, gradient, damping)
			spare = f.differences(next, spare[:0])
			if nextLoss := f.lossOf(next, spare); nextLoss < loss {
				r, loss, damping, differences, spare = next, nextLoss, damping/5, spare, differences
				break
			}
			damping *= 8
		}
		// A long stride sees past the jumps in the timings, but misjudges a replica near its limit.
		if loss > (1-settled)*before {
			stride, damping = -stride/4, 1e-3
		}
	}
	return r
}

// linearize gives the loss's curvature and gradient at r, with each cost in its own unit.
func (f *fitter) linearize(r Replica, stride float64, differences []float64, slopes *mat.Dense) (*mat.SymDense, *mat.VecDense) {
	weights := make([]float64, len(differences))
	for j, d := range differences {
		weights[j] = math.Sqrt(f.weights[j] * outlier / max(math.Abs(d), outlier))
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
		row := f.differences(nudged, slopes.RawRowView(i)[:0])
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
