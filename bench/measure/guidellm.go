package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/tidwall/gjson"

	"muster/internal/base/printable"
	"muster/internal/base/slo"
	"muster/internal/testkit"
	"muster/internal/traffic/load"
	"muster/internal/traffic/workload"
)

// guideLLM has both tools send Poisson arrivals at one rate, with prompts from
// one generator. They take turns, so that a drifting machine favours neither.
func guideLLM(ctx context.Context, args []string) error {
	flags := flag.NewFlagSet("guidellm", flag.ExitOnError)
	program := flags.String("guidellm", "guidellm", "path of GuideLLM 0.8 (pip install guidellm)")
	rate := flags.Float64("rate", 1.5, "requests a second; keep it well below the engine's limit")
	requests := flags.Int("requests", 100, "in each turn")
	turns := flags.Int("turns", 2, "for each tool")
	input, output := flags.Int("words", 100, "in each prompt"), flags.Int("output-tokens", 32, "in each answer")
	_ = flags.Parse(args) // it exits on an error

	// The quicker the engine, the more of its timings are the tools' own.
	e, err := startEngine(ctx, flags.Args(), testkit.ModelOptions{Layers: 4})
	if err != nil {
		return err
	}
	defer e.close()
	mix := workload.FixedMix(*input, *output)
	var ours, theirs []slo.Sample
	for range *turns {
		samples, err := runGuideLLM(ctx, *program, e, mix, *rate, *requests)
		if err != nil {
			return err
		}
		theirs = append(theirs, samples...)
		ours = append(ours, send(ctx, e, mix, load.Plan{Rate: *rate, Requests: *requests})...)
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return compare(ours, theirs)
}

func compare(ours, theirs []slo.Sample) (missed error) {
	fmt.Printf("muster: %d requests, the first with %d tokens in and %d out; GuideLLM: %d, with %d and %d\n",
		len(ours), ours[0].InputTokens, ours[0].OutputTokens, len(theirs), theirs[0].InputTokens, theirs[0].OutputTokens)
	fmt.Printf("%-10s %10s %10s %10s\n", "", "muster", "GuideLLM", "difference")
	for _, limit := range []slo.Limit{slo.TTFT, slo.TPOT} {
		for _, percent := range []float64{25, 50, 75} {
			a, b := percentile(ours, limit, percent), percentile(theirs, limit, percent)
			difference := float64(a)/float64(b) - 1
			fmt.Printf("%s p%-4g %10s %10s %+9.1f%%\n", limit, percent, a, b, 100*difference)
			if percent == 50 && math.Abs(difference) > 0.1 {
				missed = errors.New("the medians differ by more than 10%")
			}
		}
	}
	return missed
}

// runGuideLLM returns its successful requests. Its inter-token latency is our TPOT.
func runGuideLLM(ctx context.Context, program string, e *realEngine, mix workload.Mix, rate float64, requests int) ([]slo.Sample, error) {
	data, results := filepath.Join(e.dir, "prompts.jsonl"), filepath.Join(e.dir, "results.json")
	var lines []byte
	prompts := workload.NewPrompts(mix, "", rand.Uint64())
	for range 2 * requests {
		text := gjson.GetBytes(prompts.Next().Body, "messages.0.content").Raw
		lines = fmt.Appendf(lines, "{\"prompt\":%s,\"output_tokens_count\":%d}\n", text, mix.OutputTokens)
	}
	if err := os.WriteFile(data, lines, 0o600); err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, program, "run", "--disable-progress",
		"--backend", fmt.Sprintf("kind=openai_http,target=%s,model=%s", e.URL, e.identity.Model),
		"--profile", fmt.Sprintf("kind=poisson,rate=%g", rate),
		"--constraint", fmt.Sprintf("kind=max_requests,count=%d", requests),
		"--seed", fmt.Sprintf("kind=static,value=%d", rand.Int32()),
		"--data", "kind=json_file,path="+data, "--output", "kind=json,path="+results)
	// One worker is plenty at this rate, and ten would take the CPU from the engine.
	cmd.Dir, cmd.Env = e.dir, append(os.Environ(), "HF_HUB_OFFLINE=1", "HF_HOME="+e.dir, "GUIDELLM__MAX_WORKER_PROCESSES=1")
	if out, err := cmd.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("run %s: %w\n%s", printable.Command(cmd.Args), err, out)
	}
	report, err := os.ReadFile(results)
	if err != nil {
		return nil, err
	}
	var samples []slo.Sample
	var starts []float64
	for _, r := range gjson.GetBytes(report, "benchmarks.0.requests.successful").Array() {
		starts = append(starts, r.Get("request_start_time").Float())
		ms := func(key string) time.Duration { return time.Duration(r.Get(key).Float() * float64(time.Millisecond)) }
		samples = append(samples, slo.Sample{
			TTFT: ms("time_to_first_token_ms"), TPOT: ms("inter_token_latency_ms"),
			InputTokens: int(r.Get("prompt_tokens").Int()), OutputTokens: int(r.Get("output_tokens").Int()),
		})
	}
	if len(samples) < requests*9/10 {
		return nil, fmt.Errorf("GuideLLM finished only %d of %d requests", len(samples), requests)
	}
	fmt.Printf("GuideLLM sent %.2f requests a second\n", float64(len(starts)-1)/(slices.Max(starts)-slices.Min(starts)))
	return samples, nil
}
