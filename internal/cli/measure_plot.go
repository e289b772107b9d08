package cli

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"muster/internal/base/slo"
	"muster/internal/base/unit"
	"muster/internal/step/measure"
)

const (
	plotWidth = 60
	// plotTarget is the target's row. The plot reaches to twice the target.
	plotTarget = 5
	plotTop    = 2 * plotTarget
)

// plottedLimit is the limit that binds, or else the one that came nearest to.
func plottedLimit(m *measure.Measurement) slo.Limit {
	nearest, highest := slo.E2E, 0.0
	for _, limit := range slo.Limits {
		if m.Binding == measure.Binding(limit) {
			return limit
		}
		for _, p := range m.Curve {
			if allowed := m.Target.Of(limit); allowed > 0 && float64(p.Of(limit).Tail)/float64(allowed) > highest {
				nearest, highest = limit, float64(p.Of(limit).Tail)/float64(allowed)
			}
		}
	}
	return nearest
}

// plotCurve draws the tail latency against rate, with the target and the answer.
func plotCurve(w io.Writer, m *measure.Measurement) {
	limit := plottedLimit(m)
	allowed := unit.Seconds(m.Target.Of(limit))
	if len(m.Curve) < 2 || allowed == 0 || m.Rate <= 0 {
		return
	}
	widest := min(max(m.Curve[len(m.Curve)-1].Rate, 1.2*m.Rate), 3*m.Rate)
	column := func(rate unit.Rate) int { return int(math.Round(float64(rate/widest) * plotWidth)) }

	var grid [plotTop + 1][]rune
	for row := range grid {
		grid[row] = slices.Repeat([]rune{' '}, plotWidth+1)
		if row == plotTarget {
			grid[row] = slices.Repeat([]rune{'╌'}, plotWidth+1)
		}
		grid[row][column(m.Rate)] = '┊'
	}
	for _, p := range m.Curve {
		tail := p.Of(limit).Tail
		if p.Rate > widest || tail == 0 {
			continue
		}
		row, mark := int(math.Round(float64(tail)/float64(allowed)*plotTarget)), '●'
		if row > plotTop {
			row, mark = plotTop, '▲'
		} else if p.Ramp {
			mark = '○'
		}
		grid[row][column(p.Rate)] = mark
	}

	fmt.Fprintf(w, "p%g %s against rate (● held, ○ ramp, ▲ off the scale)\n", m.Target.Percent(), limit)
	labels := map[int]string{0: "0", plotTarget: allowed.String(), plotTop: (2 * allowed).String()}
	for row := plotTop; row >= 0; row-- {
		line := string(grid[row])
		if row == plotTarget {
			line += " target"
		}
		fmt.Fprintln(w, strings.TrimRight(fmt.Sprintf("%7s │%s", labels[row], line), " "))
	}
	fmt.Fprintf(w, "%7s └%s %s\n", "", strings.Repeat("─", plotWidth+1), widest)
	fmt.Fprintf(w, "%*s %s\n\n", 10+column(m.Rate), "↑", m.Rate)
}
