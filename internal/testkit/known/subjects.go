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
// the wait.
type slots struct {
	timeline
	freeAt  []time.Duration
	service func() time.Duration
}

func newSlots(count int, service func() time.Duration) *slots {
	return &slots{freeAt: make([]time.Duration, count), service: service}
}

func (s *slots) Send(id int, planned time.Duration) {
	slot := slices.Index(s.freeAt, slices.Min(s.freeAt))
	start := max(s.freeAt[slot], planned) + 1
	s.freeAt[slot] = start + s.service() + 1
	sample := slo.Sample{TTFT: start - planned}
	s.add(start, measure.Event{ID: id, Sample: sample})
	sample.Outcome, sample.E2E = slo.Whole, s.freeAt[slot]-planned
	s.add(s.freeAt[slot], measure.Event{ID: id, Done: true, Sample: sample})
}

func (s *slots) Abandon() {
	s.events = nil
	clear(s.freeAt)
}

// stepped runs the simulator's continuous batching.
type stepped struct {
	timeline
	batcher *sim.Batcher
	prompts *workload.Prompts
	open    map[int]*opened
	stepEnd time.Duration
}

type opened struct {
	sim.Sequence
	planned, ttft time.Duration
}

func (s *stepped) Send(id int, planned time.Duration) {
	r := s.prompts.NextLengths()
	o := &opened{planned: planned, Sequence: sim.Sequence{InputTokens: r.InputTokens, OutputTokens: r.OutputTokens, Owner: int64(id)}}
	s.open[id], s.stepEnd = o, max(s.stepEnd, planned)
	s.batcher.Add(&o.Sequence)
}

func (s *stepped) Next(until time.Duration) (measure.Event, bool) {
	for len(s.events) == 0 && s.stepEnd < until && !s.batcher.Idle() {
		took, events := s.batcher.Step()
		s.stepEnd += took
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
	sample := slo.Sample{TTFT: o.ttft}
	if event.Done {
		delete(s.open, id)
		sample.Outcome, sample.E2E = slo.Whole, s.stepEnd-o.planned
		sample.InputTokens, sample.OutputTokens = o.InputTokens, o.OutputTokens
		sample.TPOT = (sample.E2E - sample.TTFT) / time.Duration(max(o.OutputTokens-1, 1))
	}
	s.add(s.stepEnd, measure.Event{ID: id, Done: event.Done, Sample: sample})
}

func (s *stepped) Abandon() {
	for _, o := range s.open {
		s.batcher.Remove(&o.Sequence)
	}
	s.events = nil
	clear(s.open)
}
