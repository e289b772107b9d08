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
	"muster/internal/testkit"
	"muster/internal/traffic/load"
	"muster/internal/traffic/workload"
)

// tooMuch times the answer must miss the target.
const tooMuch = 1.4

// The default engines compute on one core, and leave the other to their HTTP server
// and the sender. Their models are large enough for a step to take as long as on a
// GPU. With steps of a millisecond, it is those two that would be measured.
const vllmModel = "HuggingFaceTB/SmolLM2-135M-Instruct"

var (
	llamaModel  = testkit.ModelOptions{Layers: 8, Width: 512}
	vllmCommand = []string{
		"env", "VLLM_NO_USAGE_STATS=1", "VLLM_HOST_IP=127.0.0.1", "GLOO_SOCKET_IFNAME=lo", "VLLM_CPU_OMP_THREADS_BIND=nobind", "OMP_NUM_THREADS=1",
		"vllm", "serve", vllmModel, "--host", "127.0.0.1", "--port", "{port}", "--enforce-eager", "--max-num-seqs", "16", "--kv-cache-memory-bytes", "1G",
	}
)

// onRealEngine measures an engine, and holds the answer and the model against fresh traffic.
func onRealEngine(ctx context.Context, args []string) error {
	flags := flag.NewFlagSet("real", flag.ExitOnError)
	var target slo.Target
	flags.TextVar(&target, "target", slo.Target{TTFT: 2 * time.Second, TPOT: 150 * time.Millisecond}, "latency limits")
	budget := flags.Duration("budget", 10*time.Minute, "for the measurement")
	each := flags.Duration("each", 80*time.Second, "of traffic for each prediction")
	fresh := flags.Duration("fresh", 5*time.Minute, "of traffic at the answer; the run above it takes half as long")
	input, output := flags.Int("input-tokens", 128, "in each prompt"), flags.Int("output-tokens", 32, "in each answer")
	vllm := flags.Bool("vllm", false, "with no command, run vLLM on the CPU in place of llama-server; it downloads "+vllmModel)
	_ = flags.Parse(args) // it exits on an error

	command := flags.Args()
	if *vllm && len(command) == 0 {
		command = vllmCommand
	}
	e, err := startEngine(ctx, command, llamaModel)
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
	fmt.Printf("%s %q\nfitted limit %s; %+v\n\n", report.Summary(), report.Warnings, report.Fitted, report.Model)
	if report.Model == nil {
		return errors.New("the budget was too short to fit a model")
	}
	m := &report.Measurement
	return errors.Join(predictions(ctx, e, m, *each), freshRun(ctx, e, m, 1, *fresh), freshRun(ctx, e, m, tooMuch, *fresh/2), ctx.Err())
}

func freshRun(ctx context.Context, e *realEngine, m *measure.Measurement, times float64, length time.Duration) error {
	rate, tail := unit.Rate(times*float64(m.Rate)), m.Target.Percent()
	sent := send(ctx, e, m.Mix, load.Plan{Rate: float64(rate), Duration: length})
	attainment := m.Target.Attain(sent)
	fmt.Printf("fresh run at %g times the answer, %s: %d of %d missed (%.2f%% met); p%g ttft %s, tpot %s\n", times, rate, attainment.Misses, attainment.Requests,
		100*attainment.Share(), tail, percentile(sent, slo.TTFT, tail), percentile(sent, slo.TPOT, tail))
	switch met := 100*attainment.Share() >= tail; {
	case times == 1 && !met:
		return errors.New("a fresh run at the answer missed the target")
	case times > 1 && met:
		return fmt.Errorf("a fresh run at %g times the answer met the target", times)
	}
	return nil
}

// run sends a plan with none of the search's code, and returns its results in order of arrival.
func run(ctx context.Context, e *realEngine, mix workload.Mix, plan load.Plan) (results []load.Result) {
	sender := load.New(load.Options{URL: e.URL, Model: e.identity.Model, Mix: mix})
	defer sender.Close()
	sender.Run(ctx, plan, func(r load.Result) { results = append(results, r) })
	slices.SortFunc(results, func(a, b load.Result) int { return a.Planned.Compare(b.Planned) })
	return results
}

func send(ctx context.Context, e *realEngine, mix workload.Mix, plan load.Plan) []slo.Sample {
	return samples(run(ctx, e, mix, plan))
}

func samples(results []load.Result) []slo.Sample {
	all := make([]slo.Sample, len(results))
	for i, r := range results {
		all[i] = r.Sample
	}
	return all
}

func percentile(samples []slo.Sample, limit slo.Limit, percent float64) unit.Seconds {
	values := make([]unit.Seconds, len(samples))
	for i, s := range samples {
		values[i] = unit.Seconds(s.Of(limit))
	}
	return slo.Percentile(values, percent)
}
