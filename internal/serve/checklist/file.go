package checklist

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"muster/internal/base/printable"
	"muster/internal/config"
	"muster/internal/step/measure"
	"muster/internal/traffic/workload"
)

// runLine has the checklist read with its limits whatever has been done to it since.
const runLine = "muster up --checklist muster.yaml --peak YOUR_PEAK -- YOUR_ENGINE --port {port}"

const pairsPerLine = 12

// file writes the checklist's muster.yaml. It needs the measurement.
func (a Artifacts) file() string {
	var out strings.Builder
	m := a.Measurement
	fmt.Fprintf(&out, "# A muster checklist. Run it with your own engine and peak:\n#   %s\n", runLine)
	fmt.Fprintf(&out, "\ntarget: %s\nbudget: %s\n", m.Target, m.Budget.Duration())
	writeWorkload(&out, m)
	if s := a.Sizing; s != nil {
		if s.Zones > 1 { // what the zones added follows from the count, which will differ
			fmt.Fprintf(&out, "\nspare: %d\nzones: %d\n", s.SpareAsked, s.Zones)
		} else {
			fmt.Fprintf(&out, "\nspare: %d\n", s.Spare)
		}
		if s.Growth > 0 {
			fmt.Fprintf(&out, "growth: %s\n", percent(s.Growth))
		}
	}
	if a.Drill != nil {
		l := a.Drill.Limits
		fmt.Fprintf(&out, "\ndrill-max-failed: %d\ndrill-max-gap: %s\ndrill-max-detection: %s\ndrill-max-recovery: %s\ndrill-min-attainment: %s\n",
			l.MaxFailed, l.MaxGap.Duration(), l.MaxDetection.Duration(), l.MaxRecovery.Duration(), percent(l.MinAttainment))
	}
	fmt.Fprintf(&out, "\n# What the original found. While this section is here, the file can name no command, address or path.\n%s:\n", config.ChecklistKey)
	for _, f := range a.figures() {
		if f.value != "" {
			// A model's name is the engine's text. With no back quote, it cannot close the page's fence.
			fmt.Fprintf(&out, "  %s: %s\n", f.key, strconv.Quote(strings.ReplaceAll(printable.Line(f.value), "`", "'")))
		}
	}
	return out.String()
}

func writeWorkload(out *strings.Builder, m *measure.Measurement) {
	mix := m.Mix
	if len(mix.Sessions) > 0 {
		if mix.Trace != workload.AgentName {
			out.WriteString("# The original had sessions of its own. Give --trace with yours, or keep the built-in ones.\n")
		}
		fmt.Fprintf(out, "workload: %s\n", workload.AgentName)
		return
	}
	if mix.Embeddings() {
		out.WriteString("embeddings: true\n")
	}
	var lengths workload.Pairs
	for _, l := range mix.Sample {
		// A real body may give no length, and then the engine's count stands in.
		if l.Input == 0 {
			l.Input = int(math.Round(m.Idle.InputTokens))
		}
		if l.Output == 0 && !mix.Embeddings() {
			l.Output = int(math.Round(m.Idle.OutputTokens))
		}
		lengths = append(lengths, [2]int{l.Input, l.Output})
	}
	if len(lengths) == 0 {
		fmt.Fprintf(out, "input-tokens: %d\n", mix.InputTokens)
		if !mix.Embeddings() {
			fmt.Fprintf(out, "output-tokens: %d\n", mix.OutputTokens)
		}
		return
	}
	if mix.PrefixShare > 0 {
		fmt.Fprintf(out, "prefix-share: %s\n", percent(mix.PrefixShare))
	}
	// Sorted, they no longer tell the order in which real requests came.
	slices.SortFunc(lengths, func(a, b [2]int) int { return slices.Compare(a[:], b[:]) })
	out.WriteString("lengths: >-\n")
	for line := range slices.Chunk(lengths, pairsPerLine) {
		fmt.Fprintf(out, "  %s\n", line)
	}
}

func percent(share float64) string { return fmt.Sprintf("%.6g%%", 100*share) }
