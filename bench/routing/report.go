package main

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"muster/internal/base/slo"
	"muster/internal/replica/sim"
)

// report writes the benchmark's tables, in Markdown.
type report struct {
	out    io.Writer
	traces []trace
	seeds  uint64
}

func (r report) row(cells ...string) { fmt.Fprintf(r.out, "| %s |\n", strings.Join(cells, " | ")) }

func (r report) head(title string, cells ...string) {
	fmt.Fprintf(r.out, "\n## %s\n\n", title)
	r.row(cells...)
	fmt.Fprintln(r.out, strings.Repeat("|---", len(cells))+"|")
}

// rates compares the highest rates inside the target, as means over the seeds.
func (r report) rates(c benchCase) {
	head := []string{"Requests/s inside the target"}
	setUps := make([][]setUp, len(r.traces))
	guesses := make([]float64, len(r.traces))
	for i, t := range r.traces {
		head, guesses[i] = append(head, t.name), 4*t.meanRate()
		for seed := range r.seeds {
			s := standard(t, seed)
			c.change(&s)
			setUps[i] = append(setUps[i], s)
		}
	}
	r.head(c.title, append(head, "Geometric mean over the first row")...)
	var baseline []float64
	for _, who := range c.contenders {
		cells, means := []string{who.name}, []float64{}
		for i := range r.traces {
			var rates []float64
			for _, s := range setUps[i] {
				rate := s.highestRate(who, guesses[i])
				if rates = append(rates, rate); rate > 0 {
					guesses[i] = rate
				}
			}
			means = append(means, mean(rates))
			cells = append(cells, withRange(rates))
		}
		if baseline == nil {
			baseline = means
		}
		r.row(append(cells, fmt.Sprintf("%.2f", gain(means, baseline)))...)
	}
}

// withRange writes the mean of some rates, and half their range.
func withRange(rates []float64) string {
	decimals := 1
	if mean(rates) < 10 {
		decimals = 2
	}
	return fmt.Sprintf("%.*f ± %.*f", decimals, mean(rates), decimals, (slices.Max(rates)-slices.Min(rates))/2)
}

func (s setUp) highestRate(who contender, guess float64) float64 {
	return highestRate(guess, func(rate float64) bool { return s.run(who, rate, true).Held })
}

// lengthBands are the upper ends, in tokens, of the bands that misses are shown in.
var lengthBands = []int{1024, 4096, 16_384, longestPrompt}

// waits shows who pays for muster's highest rate, beside least in flight at that rate.
func (r report) waits() {
	r.head("Who waits and who misses, at muster's highest rate on 8 replicas (first seed)",
		"Trace", "Router", "Wait in the router, p50 / p99 / worst", "Worst TTFT",
		"Misses to 1k tokens", "1k to 4k", "4k to 16k", "Over 16k")
	for _, t := range r.traces {
		s := standard(t, 0)
		rate := s.highestRate(muster, 4*t.meanRate())
		for _, who := range []contender{muster, leastInFlight} {
			result := s.run(who, rate, false)
			cells := []string{t.name, who.name, fmt.Sprintf("%.2f / %.2f / %.1f s",
				slo.Percentile(result.Waits, 50).Seconds(), slo.Percentile(result.Waits, 99).Seconds(), slices.Max(result.Waits).Seconds(),
			), fmt.Sprintf("%.1f s", worstTTFT(result).Seconds())}
			r.row(append(cells, missesByLength(s.target, result.Samples)...)...)
		}
	}
}

func worstTTFT(result sim.ReplayResult) (worst time.Duration) {
	for _, sample := range result.Samples {
		worst = max(worst, sample.TTFT)
	}
	return worst
}

func missesByLength(target slo.Target, samples []slo.Sample) []string {
	all, missed := make([]int, len(lengthBands)), make([]int, len(lengthBands))
	for _, sample := range samples {
		band, _ := slices.BinarySearch(lengthBands, sample.InputTokens)
		if all[band]++; !target.Met(sample) {
			missed[band]++
		}
	}
	cells := make([]string, len(all))
	for band := range all {
		cells[band] = fmt.Sprintf("%d of %d", missed[band], all[band])
	}
	return cells
}

// bursts cuts azure-code into runs of 15 s at a mean of 35 requests/s, and
// plays each on 4 replicas with noisy steps, behind a router that has just started.
func (r report) bursts() {
	const rate, length, replicas, jitter = 35, 35 * 15, 4, 0.1
	r.head("Cold start: 15 s bursts of azure-code at 35 requests/s on 4 replicas", "Router", "Missed", "Over least in flight", "Worst TTFT")
	code := r.traces[slices.IndexFunc(r.traces, func(t trace) bool { return t.name == "azure-code" })]
	baseline := 0
	for _, who := range usual {
		var sent, missed int
		var worst time.Duration
		for seed := range r.seeds {
			s := standard(code, seed)
			s.replay.Replicas, s.replay.Jitter = pool(replicas, sim.H100()), jitter
			for burst := range slices.Chunk(s.requests, length) {
				start := burst[0].At
				for i := range burst {
					burst[i].At -= start
				}
				if s.requests = burst; len(burst) == length {
					result := s.run(who, rate, false)
					sent, missed, worst = sent+length, missed+result.Misses, max(worst, worstTTFT(result))
				}
			}
		}
		if who.name == leastInFlight.name {
			baseline = missed
		}
		r.row(who.name, fmt.Sprintf("%d of %d", missed, sent), fmt.Sprintf("%.2f", float64(missed)/float64(baseline)), fmt.Sprintf("%.1f s", worst.Seconds()))
	}
}
