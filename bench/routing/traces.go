package main

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"time"

	"muster/internal/base/slo"
	"muster/internal/replica/sim"
	"muster/internal/traffic/workload"
)

// longestPrompt is the context of the simulated model; longer prompts are left out.
const longestPrompt = 32_768

// trace is a public trace with the target that it is judged by.
type trace struct {
	name, file string
	target     slo.Target
	requests   []sim.ReplayRequest
}

const ms = time.Millisecond

func readTraces(folder string) ([]trace, error) {
	traces := []trace{
		{name: "azure-conv", file: "azure-conv-2023.csv", target: slo.Target{TTFT: 500 * ms, TPOT: 50 * ms}},
		{name: "azure-code", file: "azure-code-2023.csv", target: slo.Target{TTFT: 1000 * ms, TPOT: 100 * ms}},
		{name: "mooncake-conversation", file: "mooncake-conversation.jsonl", target: slo.Target{TTFT: 3000 * ms, TPOT: 100 * ms}},
		{name: "mooncake-synthetic", file: "mooncake-synthetic.jsonl", target: slo.Target{TTFT: 3000 * ms, TPOT: 100 * ms}},
	}
	for i := range traces {
		t := &traces[i]
		read, err := workload.ReadTrace(filepath.Join(folder, t.file), workload.ReadOptions{})
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", t.name, err)
		}
		for _, r := range read.Requests {
			if r.InputTokens <= longestPrompt {
				t.requests = append(t.requests, sim.ReplayRequest{
					At: r.At, InputTokens: r.InputTokens, OutputTokens: r.OutputTokens, Blocks: r.Blocks,
				})
			}
		}
		if len(t.requests) < 2 || t.duration() <= 0 {
			return nil, fmt.Errorf("%s has too few timed requests to replay", t.file)
		}
	}
	return traces, nil
}

func (t trace) duration() time.Duration { return t.requests[len(t.requests)-1].At }

func (t trace) meanRate() float64 { return float64(len(t.requests)) / t.duration().Seconds() }

// seeded returns the trace with what a seed varies: each arrival falls anywhere
// between itself and the next (at most a second on), and each prompt has 3.6 to
// 4.4 bytes a token, since a router sees text and not tokens.
func (t trace) seeded(seed uint64) trace {
	random := rand.New(rand.NewPCG(seed, 1))
	t.requests = slices.Clone(t.requests)
	for i := range t.requests {
		r := &t.requests[i]
		if i+1 < len(t.requests) {
			r.At += time.Duration(random.Float64() * float64(min(t.requests[i+1].At-r.At, time.Second)))
		}
		r.Bytes = int(float64(r.InputTokens) * (3.6 + 0.8*random.Float64()))
	}
	return t
}
