package known

import (
	"math"
	"math/bits"
	"math/rand/v2"
	"slices"
	"time"

	"muster/internal/base/slo"
	"muster/internal/step/measure"
	"muster/internal/traffic/workload"
)

// The replicas of this file have costs of a form that the search's model lacks.

// Experts is a mixture of experts. A step costs more as its tokens wake more of
// the experts, until all are awake; its batch is padded to a power of two;
// attention grows by the power 1.3 of the context; and each step varies by a tenth.
func Experts(name string, mix workload.Mix, target slo.Target) Case {
	return unlikeCase(name, mix, target, unlike{slots: 96, chunkTokens: 1500, cost: func(s step, random *rand.Rand) float64 {
		awake := 1 - math.Exp(-float64(s.decoding+s.reading)/16)
		padded := 1 << bits.Len(uint(max(s.decoding-1, 0)))
		return (6 + 18*awake + 0.12*float64(padded) + 0.04*float64(s.reading) + 2e-6*math.Pow(float64(s.context), 1.3)) * (0.9 + 0.2*random.Float64())
	}})
}

// PromptsFirst reads each prompt whole, in a step of its own, while every answer
// waits. A prompt costs by the power 0.8 of its length, every context is padded to
// the batch's longest, and one step in 500 stalls for 150 ms.
func PromptsFirst(name string, mix workload.Mix, target slo.Target) Case {
	return unlikeCase(name, mix, target, unlike{slots: 48, cost: func(s step, random *rand.Rand) (ms float64) {
		if random.IntN(500) == 0 {
			ms = 150
		}
		if s.reading > 0 {
			return ms + 10 + 0.2*math.Pow(float64(s.reading), 0.8)
		}
		return ms + 11 + 6e-5*float64(s.decoding*s.longest)
	}})
}

// Drifting is on a machine whose neighbours come and go: its steps take longer
// by that share for 10,000 steps, and then do not for as many.
func Drifting(name string, mix workload.Mix, target slo.Target, share float64) Case {
	steps := 0
	return unlikeCase(name, mix, target, unlike{slots: 16, chunkTokens: 2048, cost: func(s step, _ *rand.Rand) float64 {
		steps++
		return (10 + 0.5*float64(s.decoding) + 0.1*float64(s.reading)) * (1 + share*float64(steps/10_000%2))
	}})
}

func unlikeCase(name string, mix workload.Mix, target slo.Target, kind unlike) Case {
	return Case{Name: name, Target: target, Mix: mix, New: func(seed uint64) measure.Subject {
		u := kind
		u.prompts, u.random = workload.NewPrompts(mix, "", seed), rand.New(rand.NewPCG(seed, 1))
		return &u
	}}
}

// step is the answers that get a token, their tokens in all and the most of any, and the prompt tokens read.
type step struct{ decoding, context, longest, reading int }

// unlike has no cache. It reads one prompt at a time, in chunks beside the
// answers, or whole and alone if chunkTokens is zero.
type unlike struct {
	timeline
	slots, chunkTokens int
	cost               func(step, *rand.Rand) (ms float64)
	prompts            *workload.Prompts
	random             *rand.Rand

	queue, running []*inUnlike
	stepEnd        time.Duration
}

type inUnlike struct {
	workload.Lengths
	id, read, written        int
	planned, ttft, last, gap time.Duration
}

func (u *unlike) Send(id int, planned time.Duration, probe *measure.Probe) workload.Lengths {
	r := next(u.prompts, probe, math.MaxInt)
	u.queue = append(u.queue, &inUnlike{id: id, planned: planned, Lengths: workload.Lengths{Input: r.InputTokens, Output: r.OutputTokens}})
	u.stepEnd = max(u.stepEnd, planned)
	return u.queue[len(u.queue)-1].Lengths
}

func (u *unlike) Next(until time.Duration) (measure.Event, bool) {
	for len(u.events) == 0 && u.stepEnd < until && len(u.queue)+len(u.running) > 0 {
		u.step()
	}
	return u.timeline.Next(until)
}

func (u *unlike) step() {
	var s step
	answering := u.running
	if len(u.queue) > 0 && len(u.running) < u.slots {
		if s.reading = u.queue[0].Input - u.queue[0].read; u.chunkTokens == 0 {
			answering = nil
		} else {
			s.reading = min(s.reading, u.chunkTokens)
		}
	}
	for _, r := range answering {
		s.decoding, s.context, s.longest = s.decoding+1, s.context+r.Input+r.written, max(s.longest, r.Input+r.written)
	}
	u.stepEnd += seconds(u.cost(s, u.random) / 1000)
	ended := false
	for _, r := range answering {
		r.written, r.last, r.gap = r.written+1, u.stepEnd, max(r.gap, u.stepEnd-r.last)
		ended = ended || r.written >= r.Output
	}
	if s.reading > 0 {
		r := u.queue[0]
		if r.read += s.reading; r.read == r.Input {
			r.written, r.last, r.ttft = 1, u.stepEnd, u.stepEnd-r.planned
			u.queue, u.running, ended = u.queue[1:], append(u.running, r), ended || r.Output <= 1
			if r.Output > 1 {
				u.add(u.stepEnd, measure.Event{ID: r.id, Sample: slo.Sample{TTFT: r.ttft}})
			}
		}
	}
	if ended {
		u.running = slices.DeleteFunc(u.running, func(r *inUnlike) bool {
			if r.written >= r.Output {
				u.add(u.stepEnd, whole(r.id, r.Lengths, r.ttft, u.stepEnd-r.planned, r.gap))
			}
			return r.written >= r.Output
		})
	}
}

func (u *unlike) Abandon() { u.events, u.queue, u.running = nil, nil, nil }
