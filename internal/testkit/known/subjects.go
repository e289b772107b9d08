package known

import (
	"slices"
	"time"

	"muster/internal/base/slo"
	"muster/internal/replica/sim"
	"muster/internal/step/measure"
	"muster/internal/traffic/workload"
)

// slots serves requests in order of arrival. The first token marks the end of
// the wait. Its answers end when they will, whatever was asked, and have a token
// for every tokenTime, so the search learns their lengths only by timing them.
type slots struct {
	timeline
	freeAt  []time.Duration
	service func() time.Duration
}

const tokenTime = 10 * time.Millisecond

func newSlots(count int, service func() time.Duration) *slots {
	return &slots{freeAt: make([]time.Duration, count), service: service}
}

func (s *slots) Send(id int, planned time.Duration, _ *measure.Probe) workload.Lengths {
	slot := slices.Index(s.freeAt, slices.Min(s.freeAt))
	start := max(s.freeAt[slot], planned) + 1
	s.freeAt[slot] = start + s.service() + 1
	sample := slo.Sample{TTFT: start - planned}
	s.add(start, measure.Event{ID: id, Sample: sample})
	sample.Outcome, sample.E2E = slo.Whole, s.freeAt[slot]-planned
	sample.InputTokens, sample.OutputTokens = 1, 1+max(int((sample.E2E-sample.TTFT+tokenTime/2)/tokenTime), 1)
	sample.TPOT = (sample.E2E - sample.TTFT) / time.Duration(sample.OutputTokens-1)
	s.add(s.freeAt[slot], measure.Event{ID: id, Done: true, Sample: sample})
	return workload.Lengths{}
}

func (s *slots) Abandon() {
	s.events = nil
	clear(s.freeAt)
}

// stepped runs the simulator's continuous batching.
type stepped struct {
	timeline
	batcher     *sim.Batcher
	blockTokens int
	prompts     *workload.Prompts
	open        map[int]*opened
	stepEnd     time.Duration
	// probing says that the latest request was a probe. Only their gaps are timed, which is slow.
	probing bool
}

type opened struct {
	sim.Sequence
	planned, ttft, gap time.Duration
}

// next is the probe, with blocks that stand for its text, or else the mix's next request.
func next(prompts *workload.Prompts, probe *measure.Probe, blockTokens int) workload.Request {
	if probe == nil {
		return prompts.NextLengths()
	}
	r := workload.Request{InputTokens: probe.Input, OutputTokens: probe.Output, Blocks: make([]uint64, probe.Input/blockTokens)}
	for i := range r.Blocks {
		r.Blocks[i] = probe.Text<<32 + uint64(i)
	}
	return r
}

// whole is the end of an answer with the lengths that were asked for.
func whole(id int, lengths workload.Lengths, ttft, e2e, gap time.Duration) measure.Event {
	return measure.Event{ID: id, Done: true, Sample: slo.Sample{
		Outcome: slo.Whole, TTFT: ttft, TPOT: (e2e - ttft) / time.Duration(max(lengths.Output-1, 1)), E2E: e2e,
		LongestGap: gap, InputTokens: lengths.Input, OutputTokens: lengths.Output,
	}}
}

// Send keeps the cache's hits to itself, as vLLM does by default.
func (s *stepped) Send(id int, planned time.Duration, probe *measure.Probe) workload.Lengths {
	r := next(s.prompts, probe, s.blockTokens)
	o := &opened{planned: planned, Sequence: sim.Sequence{InputTokens: r.InputTokens, OutputTokens: r.OutputTokens, Blocks: r.Blocks, Owner: int64(id)}}
	s.probing = probe != nil
	s.open[id], s.stepEnd = o, max(s.stepEnd, planned)
	s.batcher.Add(&o.Sequence)
	return workload.Lengths{Input: r.InputTokens, Output: r.OutputTokens}
}

func (s *stepped) Next(until time.Duration) (measure.Event, bool) {
	for len(s.events) == 0 && s.stepEnd < until && !s.batcher.Idle() {
		took, events := s.batcher.Step()
		if s.stepEnd += took; s.probing && len(s.open) <= 2 {
			for _, o := range s.open {
				if o.ttft > 0 {
					o.gap = max(o.gap, took)
				}
			}
		}
		for _, event := range events {
			s.note(event)
		}
	}
	return s.timeline.Next(until)
}

func (s *stepped) note(event sim.Event) {
	id := int(event.Sequence.Owner)
	o := s.open[id]
	if event.First {
		o.ttft = s.stepEnd - o.planned
	}
	if !event.Done {
		s.add(s.stepEnd, measure.Event{ID: id, Sample: slo.Sample{TTFT: o.ttft}})
		return
	}
	delete(s.open, id)
	s.add(s.stepEnd, whole(id, workload.Lengths{Input: o.InputTokens, Output: o.OutputTokens}, o.ttft, s.stepEnd-o.planned, o.gap))
}

func (s *stepped) Abandon() {
	for _, o := range s.open {
		s.batcher.Remove(&o.Sequence)
	}
	s.events = nil
	clear(s.open)
}
