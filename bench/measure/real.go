package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"time"

	"muster/internal/base/slo"
	"muster/internal/base/unit"
	"muster/internal/step/measure"
	"muster/internal/step/measure/model"
	"muster/internal/testkit"
	"muster/internal/traffic/load"
	"muster/internal/traffic/workload"
)

const (
	// allowedError is how far a predicted median may be from the live one.
	allowedError = 0.15
	// tooMuch times the answer must miss the target.
	tooMuch = 1.4
)

// onRealEngine measures an engine, and holds the answer and the model against fresh traffic.
func onRealEngine(ctx context.Context, args []string) error {
	flags := flag.NewFlagSet("real", flag.ExitOnError)
	var target slo.Target
	flags.TextVar(&target, "target", slo.Target{TTFT: 500 * time.Millisecond, TPOT: 50 * time.Millisecond}, "latency limits")
	budget := flags.Duration("budget", 100*time.Second, "for the measurement")
	each := flags.Duration("each", 12*time.Second, "of traffic for each prediction")
	fresh := flags.Duration("fresh", time.Minute, "of traffic at the answer; the run above it takes half as long")
	input, output := flags.Int("input-tokens", 128, "in each prompt"), flags.Int("output-tokens", 32, "in each answer")
	vllm := flags.Bool("vllm", false, "with no command, run vLLM on the CPU in place of llama-server")
	_ = flags.Parse(args) // it exits on an error

	command := flags.Args()
	if *vllm && len(command) == 0 {
		dir, err := os.MkdirTemp("", "muster-bench-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		if command, err = vllmCommand(dir); err != nil {
			return err
		}
	}
	e, err := startEngine(ctx, command)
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

func vllmCommand(dir string) ([]string, error) {
	weights := filepath.Join(dir, "thinker")
	return []string{
		"env", "VLLM_NO_USAGE_STATS=1", "HF_HUB_OFFLINE=1", "VLLM_HOST_IP=127.0.0.1", "GLOO_SOCKET_IFNAME=lo", "VLLM_CPU_OMP_THREADS_BIND=nobind",
		"OMP_NUM_THREADS=1", "VLLM_ENABLE_V1_MULTIPROCESSING=0", "VLLM_CACHE_ROOT=" + dir,
		"vllm", "serve", weights, "--served-model-name", "thinker", "--host", "127.0.0.1", "--port", "{port}",
		"--dtype", "float32", "--enforce-eager", "--max-num-seqs", "8", "--kv-cache-memory-bytes", "128M",
	}, testkit.WriteThinker(weights)
}

// predictions sends lengths and rates that the measurement did not. The model
// is given their arrival times and lengths, and nothing of how they fared.
func predictions(ctx context.Context, e *realEngine, m *measure.Measurement, each time.Duration) (missed error) {
	fmt.Println("| Tokens in, out | Rate | Requests | Median TTFT | Predicted | Error | Median TPOT | Predicted | Error |\n|---|---|---|---|---|---|---|---|---|")
	in, out := m.Mix.InputTokens, m.Mix.OutputTokens
	for _, l := range []workload.Lengths{{Input: in * 5 / 8, Output: 2 * out}, {Input: 2 * in, Output: out * 3 / 4}, {Input: 3 * in, Output: out * 3 / 2}} {
		mix := m.Mix
		mix.InputTokens, mix.OutputTokens = l.Input, l.Output
		traffic := model.Traffic([]model.Request{{Input: l.Input, Output: l.Output}}, 2000, rand.New(rand.NewPCG(1, 1)))
		saturation := m.Model.Forecast(traffic, m.Target, 0, nil).Saturation
		for _, share := range []float64{0.25, 0.5} {
			results := run(ctx, e, mix, load.Plan{Rate: share * saturation, Duration: each})
			requests := make([]model.Request, len(results))
			for i, r := range results {
				requests[i] = model.Request{At: 1000 * r.Planned.Sub(results[0].Planned).Seconds(), Input: r.InputTokens, Output: r.OutputTokens}
			}
			predicted := make([]slo.Sample, len(results))
			for i, t := range m.Model.Play(requests) {
				predicted[i] = slo.Sample{TTFT: time.Duration(t.TTFT * 1e6), TPOT: time.Duration(t.TPOT(requests[i]) * 1e6)}
			}
			fmt.Printf("| %d, %d | %s | %d |", l.Input, l.Output, unit.Rate(share*saturation), len(results))
			for _, limit := range []slo.Limit{slo.TTFT, slo.TPOT} {
				live, said := percentile(samples(results), limit, 50), percentile(predicted, limit, 50)
				off := float64(said)/float64(live) - 1
				if fmt.Printf(" %s | %s | %+.0f%% |", live, said, 100*off); !(math.Abs(off) <= allowedError) {
					missed = fmt.Errorf("a prediction is more than %.0f%% off", 100*allowedError)
				}
			}
			fmt.Println()
		}
	}
	return missed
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
