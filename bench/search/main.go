// Command search runs the capacity search in virtual time on replicas whose true
// capacity is known, and checks its answers against the bars in docs/evidence.md.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"time"

	"muster/internal/base/slo"
	"muster/internal/step/measure"
	"muster/internal/testkit/known"
	"muster/internal/traffic/workload"
)

// bar is what one case's answers must reach, as shares of the truth.
type bar struct {
	budget              measure.Budget
	above, median, low5 float64
}

var (
	long  = bar{measure.Budget{Requests: 5000}, 0.05, 0.85, 0.75}
	short = bar{measure.Budget{Requests: 400}, 0.05, 0.8, 0}
)

type trial struct {
	known.Case
	bars []bar
}

func trials(mix workload.Mix) []trial {
	const ms = time.Millisecond
	both := []bar{long, short}
	timed := func(budget time.Duration, median float64) bar {
		return bar{measure.Budget{Time: budget}, 0.10, median, 0}
	}
	return []trial{
		{known.Queue("8 slots", 8, 5*time.Second), both},
		{known.Queue("64 slots", 64, 2*time.Second), both},
		{known.Queue("single slot", 1, 5*time.Second), both},
		{known.Stepped("step model", mix, slo.Target{TTFT: 500 * ms, TPOT: 50 * ms}), both},
		{known.Stepped("binding TPOT", mix, slo.Target{TTFT: 500 * ms, TPOT: 15 * ms}), both},
		{known.Stepped("fixed lengths", workload.FixedMix(512, 128), slo.Target{TTFT: 2 * time.Second, TPOT: 20 * ms}),
			[]bar{long, short, timed(20*time.Second, 0), timed(10*time.Minute, 0.85)}},
		{known.Experts("experts", mix, slo.Target{TTFT: time.Second, TPOT: 60 * ms}), both},
		{known.PromptsFirst("prompts first", mix, slo.Target{TTFT: time.Second, TPOT: 40 * ms}), both},
		{known.Fixed("16 slots of 200 ms", 16, 200*ms, 100*ms), []bar{long, short, timed(45*time.Second, 0.8)}},
		{known.Fixed("4 slots, long queue", 4, 200*ms, 2*time.Second), []bar{long, short, timed(20*time.Second, 0)}},
		{known.Fixed("1 slot, long queue", 1, time.Second, 10*time.Second), []bar{long, short, timed(90*time.Second, 0.3), timed(10*time.Minute, 0.5)}},
	}
}

func main() {
	seeds := flag.Int("seeds", 200, "searches for each row")
	first := flag.Uint64("first-seed", 1, "seed of each row's first search")
	trace := flag.String("trace", "", "trace `file` for the step model's lengths (default: log-normal lengths)")
	var only regexp.Regexp
	flag.TextVar(&only, "only", regexp.MustCompile(""), "run only the cases whose name matches this `pattern`")
	truthRequests := flag.Int("truth-requests", 400_000, "requests in each run of the bisection that finds a truth")
	longSeeds := flag.Int("long-seeds", 0, "searches for each row of 5,000 requests or 10 minutes (default: -seeds)")
	flag.Parse()

	mix := known.Conversation()
	if *trace != "" {
		t, err := workload.ReadTrace(*trace, workload.ReadOptions{})
		if err != nil {
			log.Fatal(err)
		}
		mix = workload.TraceMix(t)
	}
	fmt.Printf("Simulated; step model on %s\n", mix)
	fmt.Printf("%-20s %-14s %5s %9s %6s %7s %6s %6s %6s\n", "case", "budget", "seeds", "truth/s", "above", "median", "p5", "least", "most")
	passed := true
	for _, t := range trials(mix) {
		if !only.MatchString(t.Name) {
			continue
		}
		// A first answer only brackets the bisection, which is far cheaper near the truth.
		guess := answer(t.Case, long.budget, 0)
		truth := t.Truth(0.8*guess, 1.6*guess, *truthRequests)
		for _, b := range t.bars {
			shares := make([]float64, *seeds)
			if *longSeeds > 0 && (b.budget == long.budget || b.budget.Time >= 10*time.Minute) {
				shares = make([]float64, *longSeeds)
			}
			for i := range shares {
				shares[i] = answer(t.Case, b.budget, *first+uint64(i)) / truth
			}
			passed = report(t.Name, b, truth, shares) && passed
		}
	}
	if !passed {
		os.Exit(1)
	}
}

// answer is zero for a search that finds none.
func answer(c known.Case, budget measure.Budget, seed uint64) float64 {
	search := measure.NewSearch(c.New(seed), c.Plan(budget, seed))
	if search.Run() != nil {
		return 0
	}
	estimate, _ := search.Estimate()
	return estimate.Rate
}

func report(name string, b bar, truth float64, shares []float64) bool {
	count := 0
	for _, share := range shares {
		if share > 1 {
			count++
		}
	}
	above, median, low5 := float64(count)/float64(len(shares)), slo.Percentile(shares, 50), slo.Percentile(shares, 5)
	passed, verdict := above <= b.above && median >= b.median && low5 >= b.low5, ""
	if !passed {
		verdict = "  MISSED"
	}
	budget := b.budget.Time.String()
	if b.budget.Requests > 0 {
		budget = fmt.Sprint(b.budget.Requests, " requests")
	}
	fmt.Printf("%-20s %-14s %5d %9.5g %5.1f%% %7.3f %6.3f %6.3f %6.3f%s\n", name, budget, len(shares), truth, 100*above, median, low5,
		slo.Percentile(shares, 0), slo.Percentile(shares, 100), verdict)
	return passed
}
