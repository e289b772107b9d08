package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"time"

	"muster/internal/base/slo"
	"muster/internal/base/unit"
	"muster/internal/step/measure"
	"muster/internal/traffic/load"
	"muster/internal/traffic/workload"
)

func fresh(ctx context.Context, args []string) error {
	flags := flag.NewFlagSet("fresh", flag.ExitOnError)
	var target slo.Target
	flags.TextVar(&target, "target", slo.Target{TTFT: 500 * time.Millisecond, TPOT: 50 * time.Millisecond}, "latency limits")
	budget := flags.Duration("budget", 3*time.Minute, "for the measurement")
	requests := flags.Int("requests", 1500, "in the fresh run")
	input, output := flags.Int("input-tokens", 128, "in each prompt"), flags.Int("output-tokens", 32, "in each answer")
	_ = flags.Parse(args) // it exits on an error

	e, err := startEngine(ctx, flags.Args())
	if err != nil {
		return err
	}
	defer e.close()
	report, err := measure.Run(ctx, measure.Job{
		URL: e.URL, Progress: func(line string) { fmt.Println(line) },
		Options: measure.Options{Target: target, Mix: workload.FixedMix(*input, *output), Budget: unit.Seconds(*budget)},
	})
	if err != nil {
		return err
	}
	fmt.Printf("%s %q\n", report.Summary(), report.Warnings)

	samples := send(ctx, e, report.Mix, load.Plan{Rate: float64(report.Rate), Requests: *requests})
	attainment := target.Attain(samples)
	fmt.Printf("fresh run at %s: %d of %d missed (%.2f%% met); p%g ttft %s, tpot %s\n", report.Rate, attainment.Misses, attainment.Requests,
		100*attainment.Share(), target.Percent(), percentile(samples, slo.TTFT, target.Percent()), percentile(samples, slo.TPOT, target.Percent()))
	if 100*attainment.Share() < target.Percent() {
		return errors.New("the fresh run did not meet the target")
	}
	return ctx.Err()
}

// send runs a plan with none of the search's code, and returns its samples in order of arrival.
func send(ctx context.Context, e *realEngine, mix workload.Mix, plan load.Plan) []slo.Sample {
	sender := load.New(load.Options{URL: e.URL, Model: e.identity.Model, Mix: mix})
	defer sender.Close()
	var results []load.Result
	sender.Run(ctx, plan, func(r load.Result) { results = append(results, r) })
	slices.SortFunc(results, func(a, b load.Result) int { return a.Planned.Compare(b.Planned) })
	samples := make([]slo.Sample, len(results))
	for i, r := range results {
		samples[i] = r.Sample
	}
	return samples
}

func percentile(samples []slo.Sample, limit slo.Limit, percent float64) unit.Seconds {
	values := make([]unit.Seconds, len(samples))
	for i, s := range samples {
		values[i] = unit.Seconds(s.Of(limit))
	}
	return slo.Percentile(values, percent)
}
