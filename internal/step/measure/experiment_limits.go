package measure

import (
	"fmt"
	"slices"
	"time"

	"muster/internal/base/slo"
)

// batch adds short prompts in growing waves, each as soon as the last has begun
// to answer, until one has to wait for another's end. That finds the slots. Their
// answers end one by one, which shows the time of a step by the size of its batch.
func (e *experiment) batch() string {
	const requestShare, slowest = 0.3, 6 // a step may grow that many times longer
	allowed, start := e.share(batchShare), e.clock
	if allowed < 2*e.service {
		return ""
	}
	most := min(mostAtOnce, int(requestShare*float64(e.budget.Requests)), e.left(probeShare))
	if e.idleTPOT == 0 {
		return e.bursts(most, start+allowed)
	}
	answer := e.answerWithin(min(max(int(allowed/(slowest*e.idleTPOT)), shortAnswer), 256))
	first, running := len(e.probes), 0
	for size := min(2, most); size > running; size = min(size*8/5+1, most) {
		wave, began := len(e.probes), e.clock
		for e.inFlight < size {
			e.sendProbe(e.fresh(shortPrompt, answer-e.random.IntN(answer/2+1)))
		}
		waiting := func(r Record) bool { return r.TTFT == 0 }
		if !e.await(allowed, func() bool { return e.inFlight < size || !slices.ContainsFunc(e.probes[wave:], waiting) }) {
			return ""
		}
		e.advance(e.subject.Now())
		running = e.inFlight - len(selected(e.probes[first:], func(r Record) bool { return r.open && waiting(r) }))
		// A wave takes a step or more, so this is about the most that the answers still need.
		if e.inFlight < size || (e.clock-began)*time.Duration(answer)/8 > 2*allowed {
			break
		}
	}
	if !e.await(allowed, e.empty) || len(e.probes) == first {
		return ""
	}
	return fmt.Sprintf("of %d requests sent together, a token took %s", len(e.probes)-first, percentile(e.probes[first:], slo.TPOT, 50))
}

// bursts is batch for answers that come in one piece, which show nothing until they end.
func (e *experiment) bursts(most int, until time.Duration) string {
	const growth = 3
	found := ""
	for size, took := growth, e.service; size <= most && e.clock+growth*took <= until; size, most = growth*size, most-size {
		began := e.clock
		for range size {
			e.sendProbe(e.fresh(e.mix.InputTokens, e.mix.OutputTokens))
		}
		if !e.await(growth*took, e.empty) {
			break
		}
		took = e.clock - began
		e.burstRate = max(e.burstRate, float64(len(selected(e.probes[len(e.probes)-size:], isWhole)))/took.Seconds())
		found = fmt.Sprintf("%d requests sent together took %s", size, percentile(e.probes[len(e.probes)-size:], slo.E2E, 100))
	}
	return found
}

// room fills the cache with long prompts, and sends them again from the newest
// back. A hit evicts nothing, so the first miss marks how much the cache holds.
func (e *experiment) room() string {
	const requestShare, mostPrompts = 0.04, 64
	allowed := e.share(roomShare)
	filler, ok := e.rungWithin(longPrompt, allowed/4)
	if !ok || e.warm == 0 || filler.took < 3*e.rungs[0].took {
		return ""
	}
	count := min(mostPrompts, int(requestShare*float64(e.budget.Requests)), e.left(probeShare)/2, int(allowed/(filler.took+e.warm)))
	if reported := e.known.KVTokens; reported > 0 {
		count = min(count, 2*reported/filler.tokens+2)
	}
	fillers := make([]Probe, count)
	for n := range fillers {
		fillers[n] = e.fresh(filler.Input, 1)
		i, whole := e.alone(fillers[n], filler.took)
		if !whole {
			return ""
		}
		if n >= 2 { // more of one kind would outvote the other probes
			e.notes[i] = untimed
		}
	}
	for n, probe := range slices.Backward(fillers) {
		i, whole := e.alone(probe, filler.took)
		if !whole {
			break
		}
		e.notes[i] = untimed
		held := e.heldShare(i, filler)
		if held <= 0.5 && n > 0 && e.probes[i].cached == 0 && e.stalled(fillers[n-1], filler) {
			held = 1
		}
		if held > 0.5 {
			e.known.Cache += filler.tokens
			continue
		}
		hits := count - 1 - n
		if hits == 0 {
			return ""
		}
		e.known.Cache, e.known.CacheFull = e.known.Cache+int(held*float64(filler.tokens)), true
		if e.known.CachePerSlot = hits == e.known.Slots; e.known.CachePerSlot && e.known.Cache < e.known.KVTokens {
			// It keeps one prompt in each slot, and that may be longer than these.
			e.known.Cache = max(e.known.Cache, min(hits*e.engine.ContextLength, e.known.KVTokens))
		}
		return fmt.Sprintf("the cache holds %d tokens", e.known.Cache)
	}
	return fmt.Sprintf("the cache holds at least %d tokens", e.known.Cache)
}

// stalled reports that an older prompt is still cached, so that the slowness of a newer one was no miss.
func (e *experiment) stalled(older Probe, filler rung) bool {
	i, whole := e.alone(older, filler.took)
	if whole {
		e.notes[i] = untimed
	}
	return whole && e.heldShare(i, filler) > 0.5
}

// heldShare is how much of a prompt that was sent again came from the cache.
func (e *experiment) heldShare(index int, filler rung) float64 {
	if cached := e.probes[index].cached; cached > 0 {
		return float64(cached) / float64(filler.tokens)
	}
	return max(1-e.ttft(index).Seconds()/filler.took.Seconds(), 0)
}
