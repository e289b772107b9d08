package known

import (
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"muster/internal/base/slo"
	"muster/internal/step/measure"
	"muster/internal/traffic/workload"
)

// Core is a small model on one core, as llama.cpp runs it: each step reads the
// new prompts and gives every slot a token, and batching saves little. Alone, a
// request has a TTFT of 300 ms, and then 15 tokens of 45 ms. Other work on the
// machine changes its speed every second; noise is that factor's log deviation.
func Core(name string, slots int, noise float64, target slo.Target) Case {
	return Case{Name: name, Target: target, Mix: unknownLengths, New: func(seed uint64) measure.Subject {
		return &core{slots: slots, noise: noise, random: rand.New(rand.NewPCG(seed, 1))}
	}}
}

type core struct {
	timeline
	slots  int
	noise  float64
	random *rand.Rand

	queue               []*onCore // the first slots of them run
	stepEnd, speedUntil time.Duration
	slowness            float64
}

type onCore struct {
	id, tokens    int
	planned, ttft time.Duration
}

func (c *core) Send(id int, planned time.Duration, _ *measure.Probe) workload.Lengths {
	c.queue, c.stepEnd = append(c.queue, &onCore{id: id, planned: planned}), max(c.stepEnd, planned)
	return workload.Lengths{}
}

func (c *core) Next(until time.Duration) (measure.Event, bool) {
	for len(c.events) == 0 && c.stepEnd < until && len(c.queue) > 0 {
		c.step()
	}
	return c.timeline.Next(until)
}

func (c *core) step() {
	const perStep, perToken, perPrompt, answerTokens = 0.025, 0.020, 0.255, 16
	if c.stepEnd >= c.speedUntil {
		c.slowness, c.speedUntil = math.Exp(c.noise*c.random.NormFloat64()), c.stepEnd+time.Second
	}
	running, work := c.queue[:min(len(c.queue), c.slots)], perStep
	for _, r := range running {
		if work += perToken; r.tokens == 0 {
			work += perPrompt
		}
	}
	c.stepEnd += seconds(work * c.slowness)
	for _, r := range running {
		switch r.tokens++; r.tokens {
		case 1:
			r.ttft = c.stepEnd - r.planned
			c.add(c.stepEnd, measure.Event{ID: r.id, Sample: slo.Sample{TTFT: r.ttft}})
		case answerTokens:
			sample := slo.Sample{Outcome: slo.Whole, TTFT: r.ttft, E2E: c.stepEnd - r.planned, InputTokens: 1, OutputTokens: answerTokens}
			sample.TPOT = (sample.E2E - sample.TTFT) / (answerTokens - 1)
			c.add(c.stepEnd, measure.Event{ID: r.id, Done: true, Sample: sample})
		}
	}
	c.queue = slices.DeleteFunc(c.queue, func(r *onCore) bool { return r.tokens == answerTokens })
}

func (c *core) Abandon() { c.events, c.queue = nil, nil }
