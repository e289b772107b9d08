package model

import (
	"math"

	"muster/internal/replica/sim"
)

// Request is one request as the model sees it.
type Request struct {
	// At is its arrival, in milliseconds.
	At float64
	// Cached is the part of Input that the replica need not read.
	Input, Cached, Output int
	// OnePiece marks an answer that is sent whole, so that its first token is its last.
	OnePiece bool
}

// Timing is how a request fared, in milliseconds from its arrival.
type Timing struct {
	TTFT, E2E float64
	// Found is how many requests were in flight when it arrived.
	Found int
}

// TPOT is the time for each token after the first, or zero if there was no such time.
func (t Timing) TPOT(r Request) float64 { return (t.E2E - t.TTFT) / float64(max(r.Output-1, 1)) }

// Play gives the timings of requests that come, in order, to an empty replica.
func (r Replica) Play(requests []Request) []Timing {
	timings := make([]Timing, len(requests))
	r.player().play(requests, 1, timings)
	return timings
}

// A player batches as sim.Batcher does, but is told what the cache holds, and
// leaps over the steps in which nothing starts or ends. A fit plays its requests
// hundreds of times, so their cost must not grow with their length.
type player struct {
	sim.Model
	latency, latencyPerToken float64
	// smooth makes an arrival wait half a step, not for the step's end, so that
	// timings do not jump with a small change of costs.
	smooth bool

	requests []Request
	timings  []Timing
	stretch  float64 // multiplies the arrival times

	now, step float64
	// The requests before arrived have come, those before reading have been read,
	// and read tokens of the next one have, if it has started.
	arrived, reading, read, ended int
	started                       bool
	decoding                      []running // by falling lastStep
	context                       float64
	reserved                      int
}

type running struct {
	lastStep float64
	index    int
}

func (r Replica) player() *player {
	p := &player{Model: r.Sim(0), latency: r.Latency, latencyPerToken: r.LatencyPerToken}
	if p.KVTokens = max(p.KVTokens, r.mostHeld); r.KVSource == AtLeast {
		p.KVTokens = math.MaxInt
	}
	return p
}

func (p *player) play(requests []Request, stretch float64, timings []Timing) {
	p.requests, p.stretch, p.timings = requests, stretch, timings
	p.arrived, p.reading, p.ended = 0, 0, 0
	for p.ended < len(requests) {
		if p.ended == p.arrived {
			p.now, p.step, p.context = p.at(p.arrived), 0, 0
			p.arrive()
		}
		if p.started || p.admits(len(p.decoding)) {
			p.prefill()
		} else {
			p.leap()
		}
		p.arrive()
		p.finish()
	}
}

func (p *player) at(i int) float64 { return p.requests[i].At * p.stretch }

func (p *player) arrive() {
	for ; p.arrived < len(p.requests) && p.at(p.arrived) <= p.now; p.arrived++ {
		p.timings[p.arrived].Found = p.arrived - p.ended
	}
}

// admits reports whether the head of the queue can start beside that many others.
func (p *player) admits(others int) bool {
	if p.reading == p.arrived || others >= p.MaxSequences {
		return false
	}
	r := &p.requests[p.reading]
	return others == 0 || p.reserved+r.Input+r.Output <= p.KVTokens
}

// prefill runs one step that reads prompts.
func (p *player) prefill() {
	batch, first := len(p.decoding), p.reading
	work, left := sim.Decoding(batch, int(p.context)), max(p.StepTokens-batch, 1)
	for left > 0 && (p.started || p.admits(batch+p.reading-first)) {
		r := &p.requests[p.reading]
		input := max(r.Input, 1)
		if !p.started {
			p.started, p.read, p.reserved = true, min(r.Cached, input-1), p.reserved+r.Input+r.Output
		}
		chunk := min(input-p.read, left)
		work.AddChunk(chunk, p.read)
		if p.read, left = p.read+chunk, left-chunk; p.read == input {
			p.started, p.reading = false, p.reading+1
		}
	}
	p.now, p.step, p.context = p.now+p.StepMs(work), p.step+1, p.context+float64(batch)
	for i := first; i < p.reading; i++ {
		p.timings[i].TTFT, p.context = p.now-p.at(i), p.context+float64(p.requests[i].Input)
		entry := running{p.step + float64(max(p.requests[i].Output-1, 0)), i}
		p.decoding = append(p.decoding, entry)
		place := len(p.decoding) - 1
		for ; place > 0 && p.decoding[place-1].lastStep < entry.lastStep; place-- {
			p.decoding[place] = p.decoding[place-1]
		}
		p.decoding[place] = entry
	}
}

// leap decodes until an answer ends, or a request comes that may start.
func (p *player) leap() {
	batch := len(p.decoding)
	// Each step takes growth longer than the last, so k of them take k·(pace + k·growth/2).
	growth := p.ContextMs * float64(batch)
	pace := max(p.StepMs(sim.Decoding(batch, int(p.context)))-growth/2, 1e-6)
	to := p.decoding[batch-1].lastStep
	if p.reading == p.arrived && p.arrived < len(p.requests) && batch < p.MaxSequences {
		gap := p.at(p.arrived) - p.now
		steps := 2 * gap / (pace + math.Sqrt(pace*pace+2*growth*gap))
		if p.smooth {
			to = min(to, p.step+steps+0.5)
		} else {
			to = min(to, p.step+math.Floor(steps)+1)
		}
	}
	steps := to - p.step
	p.now, p.step, p.context = p.now+steps*(pace+steps*growth/2), to, p.context+steps*float64(batch)
}

func (p *player) finish() {
	for n := len(p.decoding) - 1; n >= 0 && p.decoding[n].lastStep <= p.step; n-- {
		i, over := p.decoding[n].index, p.step-p.decoding[n].lastStep
		r, t := &p.requests[i], &p.timings[i]
		p.decoding, p.ended, p.reserved = p.decoding[:n], p.ended+1, p.reserved-r.Input-r.Output
		p.context -= float64(r.Input+max(r.Output-1, 0)) + over
		latency := p.latency + p.latencyPerToken*float64(r.Input)
		if t.TTFT, t.E2E = t.TTFT+latency, p.now-p.at(i)+latency; r.OnePiece {
			t.TTFT = t.E2E
		}
	}
}
