// Package known has replicas whose capacity can be known without the search, so
// that tests and benchmarks can judge it.
package known

import (
	"container/heap"
	"math"
	"math/rand/v2"
	"time"

	"muster/internal/base/slo"
	"muster/internal/replica/engine"
	"muster/internal/replica/sim"
	"muster/internal/step/measure"
	"muster/internal/traffic/workload"
)

// Case is a replica in virtual time, and the target that it is measured against.
type Case struct {
	Name   string
	Target slo.Target
	// Mix is what the search is told of the traffic.
	Mix workload.Mix
	New func(seed uint64) measure.Subject
	// Exact is the true capacity per second where a formula gives it; see Truth.
	Exact float64
}

// Plan is a search of the case. The replica tells it nothing but its context's length.
func (c Case) Plan(budget measure.Budget, seed uint64) measure.Plan {
	return measure.Plan{Target: c.Target, Mix: c.Mix, Engine: engine.Identity{ContextLength: 131_072}, Budget: budget, Seed: seed}
}

// unknownLengths is the mix of a replica that decides by itself how long an answer is.
var unknownLengths = workload.FixedMix(1, 1)

// Queue is the M/M/c queue: that many slots, exponential service with a mean of
// 10 s, and a limit on the wait.
func Queue(name string, slots int, wait time.Duration) Case {
	const service = 10.0
	capacity := bisect(0, float64(slots)/service, 50, func(rate float64) bool {
		return erlangC(slots, rate*service)*math.Exp(-(float64(slots)/service-rate)*wait.Seconds()) <= 0.01
	})
	return Case{Name: name, Target: slo.Target{TTFT: wait}, Mix: unknownLengths, Exact: capacity, New: func(seed uint64) measure.Subject {
		random := rand.New(rand.NewPCG(seed, 1))
		return newSlots(slots, func() time.Duration { return seconds(service * random.ExpFloat64()) })
	}}
}

// Fixed has slots that each take the same time for every request.
func Fixed(name string, slots int, service, wait time.Duration) Case {
	return Case{Name: name, Target: slo.Target{TTFT: wait}, Mix: unknownLengths, New: func(uint64) measure.Subject {
		return newSlots(slots, func() time.Duration { return service })
	}}
}

// Stepped is the simulated H100 under a mix.
func Stepped(name string, mix workload.Mix, target slo.Target) Case {
	return Simulated(name, sim.H100(), mix, target)
}

// Simulated is any of the simulator's replicas under a mix.
func Simulated(name string, model sim.Model, mix workload.Mix, target slo.Target) Case {
	return Case{Name: name, Target: target, Mix: mix, New: func(seed uint64) measure.Subject {
		return &stepped{batcher: sim.NewBatcher(model), blockTokens: model.BlockTokens, prompts: workload.NewPrompts(mix, "", seed), open: map[int]*opened{}}
	}}
}

// Conversation is a mix with log-normal lengths, whose medians and 99th
// percentiles are near those of Azure's 2023 conversation trace.
func Conversation() workload.Mix {
	random := rand.New(rand.NewPCG(1, 2))
	draw := func(median, p99 float64) int {
		return 1 + int(median*math.Pow(p99/median, min(random.NormFloat64(), 3.5)/2.326))
	}
	trace := &workload.Trace{Name: "log-normal lengths", Requests: make([]workload.Request, 20_000)}
	for i := range trace.Requests {
		trace.Requests[i] = workload.Request{InputTokens: draw(1020, 4142), OutputTokens: draw(129, 601)}
	}
	return workload.TraceMix(trace)
}

// Truth is the exact capacity if there is one. Otherwise it is found by plain
// bisection between low and high, on runs of that many requests.
func (c Case) Truth(low, high float64, requests int) float64 {
	if c.Exact > 0 {
		return c.Exact
	}
	return bisect(low, high, 9, func(rate float64) bool { return c.MissShare(rate, requests, 1) <= c.Target.MissShare() })
}

// MissShare is the share of misses in one run at a rate.
func (c Case) MissShare(rate float64, requests int, seed uint64) float64 {
	subject, random := c.New(seed), rand.New(rand.NewPCG(seed, 2))
	var at time.Duration
	var ended, misses float64
	for id := range requests {
		at += seconds(random.ExpFloat64() / rate)
		for event, ok := subject.Next(at); ok; event, ok = subject.Next(at) {
			if event.Done {
				if ended++; !c.Target.Met(event.Sample) {
					misses++
				}
			}
		}
		if misses > 2*c.Target.MissShare()*float64(requests) {
			break // the verdict is plain, and the queue may be growing without end
		}
		subject.Send(id, at, nil)
	}
	return misses / ended
}

func bisect(low, high float64, steps int, holds func(float64) bool) float64 {
	for range steps {
		if middle := (low + high) / 2; holds(middle) {
			low = middle
		} else {
			high = middle
		}
	}
	return (low + high) / 2
}

// erlangC is the chance that an arrival has to wait.
func erlangC(slots int, load float64) float64 {
	blocked := 1.0
	for n := 1; n <= slots; n++ {
		blocked = load * blocked / (float64(n) + load*blocked)
	}
	return blocked / (1 - load/float64(slots)*(1-blocked))
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

// timeline holds the events to come, and the virtual clock.
type timeline struct {
	now    time.Duration
	events []timed
}

type timed struct {
	at time.Duration
	measure.Event
}

func (t *timeline) Len() int           { return len(t.events) }
func (t *timeline) Less(i, j int) bool { return t.events[i].at < t.events[j].at }
func (t *timeline) Swap(i, j int)      { t.events[i], t.events[j] = t.events[j], t.events[i] }
func (t *timeline) Push(any)           {}
func (t *timeline) Pop() any           { return nil }

func (t *timeline) Now() time.Duration { return t.now }
func (t *timeline) Err() error         { return nil }

// add and Next move the elements themselves, so that the heap boxes none.
func (t *timeline) add(at time.Duration, event measure.Event) {
	t.events = append(t.events, timed{at, event})
	heap.Push(t, nil)
}

func (t *timeline) Next(until time.Duration) (measure.Event, bool) {
	if len(t.events) == 0 || t.events[0].at > until {
		t.now = max(t.now, until)
		return measure.Event{}, false
	}
	heap.Pop(t)
	next := t.events[len(t.events)-1]
	t.events, t.now = t.events[:len(t.events)-1], next.at
	return next.Event, true
}
