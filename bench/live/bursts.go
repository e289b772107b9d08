package main

import (
	"context"
	"fmt"
	"log"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"muster/bench/rig"
	"muster/internal/base/slo"
	"muster/internal/traffic/load"
	"muster/internal/traffic/workload"
)

const (
	burstReplicas = 4
	burstTime     = 15 * time.Second
	burstRequests = 35 * 15
	// mostOverHAProxy is muster's bar for misses.
	mostOverHAProxy = 0.5
)

// lengthBands are ranges of prompt tokens, each from the end of the one before.
var lengthBands = []struct {
	title string
	below int
}{{"Missed, prompts under 1,000 tokens", 1000}, {"1,000 to 4,000", 4000}, {"Longer", math.MaxInt}}

// readBursts cuts the trace into runs of burstRequests, and returns n of them,
// evenly spread, each sped up to last burstTime.
func readBursts(path string, n int) ([]*workload.Trace, error) {
	trace, err := workload.ReadTrace(path, workload.ReadOptions{})
	if err != nil {
		return nil, err
	}
	held := len(trace.Requests) / burstRequests
	if n > held {
		return nil, fmt.Errorf("%s holds %d bursts of %d requests; give a lower -bursts", path, held, burstRequests)
	}
	var bursts []*workload.Trace
	for i := range n {
		requests := slices.Clone(trace.Requests[(2*i+1)*held/(2*n)*burstRequests:][:burstRequests])
		start, span := requests[0].At, max(requests[burstRequests-1].At-requests[0].At, 1)
		for j := range requests {
			requests[j].At = time.Duration(float64(requests[j].At-start) / float64(span) * float64(burstTime))
		}
		bursts = append(bursts, &workload.Trace{Name: trace.Name, Requests: requests})
	}
	return bursts, nil
}

func (s *settings) playBursts(ctx context.Context, g *rig.Rig, folder string) error {
	bursts, err := readBursts(filepath.Join(folder, "azure-code-2023.csv"), s.bursts)
	if err != nil {
		return err
	}
	command, err := g.SimCommand()
	if err != nil {
		return err
	}
	entrants := s.entrants()
	for i, burst := range bursts {
		log.Print("burst ", rig.Of(i+1, len(bursts)))
		var playing errgroup.Group
		playing.SetLimit(s.parallel)
		for _, e := range entrants {
			if e.err != nil {
				continue
			}
			playing.Go(func() error {
				e.err = e.play(ctx, g, burstReplicas, command, load.Options{Model: "sim"}, func(sender *load.Sender) {
					sender.Replay(ctx, burst, func(r load.Result) { e.results = append(e.results, r) })
				})
				return ctx.Err()
			})
		}
		if err := playing.Wait(); err != nil {
			return err
		}
	}
	reportBursts(g, entrants)
	return nil
}

func reportBursts(g *rig.Rig, entrants []*entrant) {
	table := rig.Table{{"Router", "Missed", "No whole answer", "Worst TTFT"}}
	for _, band := range lengthBands {
		table[0] = append(table[0], band.title)
	}
	misses := map[string]int{}
	var lags []time.Duration
	for _, e := range entrants {
		if !e.ran(&table) {
			continue
		}
		misses[e.Name] = e.count(missed)
		table.Add(append([]string{e.Label(), rig.Of(e.count(missed), len(e.results)), strconv.Itoa(e.count(broken)), e.ttft(100)}, e.missesByLength()...)...)
		for _, r := range e.results {
			lags = append(lags, r.Lag)
		}
	}
	table.Print()
	fmt.Printf("The sender was late by %s at p99, which counts in the times.\n\n", rig.Time(slo.Percentile(lags, 99)))
	ours, ran := misses[rig.Muster]
	if theirs, compared := misses[rig.HAProxy]; ran && compared {
		g.Judge(float64(ours) <= mostOverHAProxy*float64(theirs), "muster missed %d and HAProxy %d (at most %v times as many)", ours, theirs, mostOverHAProxy)
	} else {
		fmt.Println("The bar needs both muster and haproxy, and was not judged.")
	}
}

func (e *entrant) missesByLength() (cells []string) {
	from := 0
	for _, band := range lengthBands {
		inBand := func(r load.Result) bool { return from <= r.Asked.Input && r.Asked.Input < band.below }
		cells = append(cells, rig.Of(e.count(func(r load.Result) bool { return inBand(r) && missed(r) }), e.count(inBand)))
		from = band.below
	}
	return cells
}
