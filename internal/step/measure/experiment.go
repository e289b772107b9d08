package measure

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"muster/internal/base/slo"
	"muster/internal/base/unit"
	"muster/internal/step/measure/model"
	"muster/internal/traffic/workload"
)

// Shares of the budget's time for each part of the experiment.
const (
	promptsShare = 0.12 // to reach the workload's longest prompt
	beyondShare  = 0.02 // for prompts longer than that
	batchShare   = 0.12
	roomShare    = 0.10
	betweenShare = 0.04
)

const (
	// longPrompt is how far the experiment goes beyond a workload of short prompts.
	longPrompt  = 32_768
	shortPrompt = 32
	shortAnswer = 12
	// mostAtOnce bounds the batch that is tried.
	mostAtOnce = 512
)

// findings are what the experiment hands to the fit.
type findings struct {
	timed []model.Observation
	known model.Known
	// burstRate is the most answers in a second that a burst got, if bursts were sent.
	burstRate float64
}

// An experiment sends probes, each made to show one cost or limit of the replica.
// Every part is skipped or cut short if the budget has no room for it.
type experiment struct {
	*Search
	// span is the time that the shares are of.
	span time.Duration
	// idleTTFT and idleTPOT are the medians of the idle requests.
	idleTTFT, idleTPOT time.Duration
	// rungs are the lone prompts that were timed, by rising length.
	rungs []rung
	texts uint64
	// warm is the TTFT of the longest prompt when the cache held it.
	warm time.Duration
	// notes add what only the design knows to a probe's observation, by its index.
	notes map[int]func(*model.Observation)
}

type rung struct {
	Probe
	tokens int
	took   time.Duration
}

func (s *Search) experiment() {
	e := experiment{
		Search: s, span: min(s.budget.Time, seconds(float64(s.budget.Requests)*s.service.Seconds())), notes: map[int]func(*model.Observation){},
		idleTTFT: percentile(s.records, slo.TTFT, 50).Duration(), idleTPOT: percentile(s.records, slo.TPOT, 50).Duration(),
	}
	s.known = model.Known{Slots: s.engine.Slots, KVTokens: s.engine.KVTokens}
	for _, part := range []func() string{e.prompts, e.cache, e.disturbance, e.batch, e.room, e.between} {
		if s.hurried() || !s.within(probeShare) {
			break
		}
		if found := part(); found != "" && s.report != nil && s.subject.Err() == nil {
			s.report(Step{Phase: PhaseProbe, Found: found})
		}
	}
	for i, r := range s.probes {
		if broke(r) {
			continue
		}
		// A probe's text is written after its clock has started.
		o, lag := observation(r), milliseconds(r.Lag)
		if o.At, o.TTFT, o.E2E = o.At+lag, o.TTFT-lag, o.E2E-lag; e.notes[i] != nil {
			e.notes[i](&o)
		}
		o.Probe = true
		s.timed = append(s.timed, o)
	}
	room := max(s.known.Cache, s.known.KVTokens)
	if s.known.CacheFull {
		room = s.known.Cache
	} else if s.known.KVTokens == 0 {
		room = 0
	}
	s.shapes = s.mix.Shapes(room)
	for i := range s.shapes {
		if s.known.NoCache {
			s.shapes[i].Cached = 0
		}
	}
	s.catchUp()
}

func (e *experiment) share(share float64) time.Duration { return seconds(share * e.span.Seconds()) }

func (e *experiment) fresh(input, output int) Probe {
	if e.texts++; e.mix.Embeddings() {
		output = 0
	}
	return Probe{workload.Lengths{Input: input, Output: output}, e.texts}
}

// await takes events until done says so. It gives up every probe, and reports
// false, if that takes far longer than expected.
func (e *experiment) await(expected time.Duration, done func() bool) bool {
	until := min(e.subject.Now()+max(20*max(expected, e.service), hungAfter), e.timeAt(probeShare))
	for !done() {
		event, ok := e.subject.Next(until)
		if !ok {
			e.advance(e.subject.Now())
			e.abandon()
			return false
		}
		e.take(event, until)
	}
	return true
}

func (e *experiment) empty() bool { return e.inFlight == 0 }

// alone sends a probe to the empty replica, and returns its index and whether it came back whole.
func (e *experiment) alone(probe Probe, expected time.Duration) (index int, whole bool) {
	if !e.within(probeShare) {
		return 0, false
	}
	index = e.sendProbe(probe)
	return index, e.await(expected, e.empty) && isWhole(e.probes[index])
}

func (e *experiment) ttft(index int) time.Duration { return e.probes[index].TTFT - e.probes[index].Lag }

// reading is about the most that a prompt of that length will take, judged by the longest so far.
func (e *experiment) reading(tokens int) time.Duration {
	last := rung{tokens: max(e.mix.InputTokens, 1), took: e.idleTTFT}
	if n := len(e.rungs); n > 1 {
		last = e.rungs[n-1]
	}
	return seconds(last.took.Seconds() * math.Pow(max(float64(tokens)/float64(last.tokens), 1), 1.6))
}

// prompts times lone prompts of growing length, each with a short answer. They
// show the cost of reading, and of a step by the context held.
func (e *experiment) prompts() string {
	const growth = 4
	needed, top := e.mix.LongestPrompt(), e.mix.LongestPrompt()
	if context := e.engine.ContextLength; context > 0 {
		top = min(max(needed, longPrompt), context-context/10-shortAnswer)
	}
	top -= top / 16 // cache adds the rest
	start, answer := e.clock, shortAnswer*e.idleTPOT
	fits := func(tokens int) bool {
		allowed := e.share(promptsShare)
		if tokens > needed {
			allowed = max(e.share(beyondShare), min(allowed, 4*e.service))
		}
		return e.clock-start+e.reading(tokens)+answer <= allowed
	}
	for tokens, last := min(shortPrompt, top), 0; ; last, tokens = tokens, min(growth*tokens, top) {
		for tokens > last && !fits(tokens) {
			tokens = tokens * 7 / 8
		}
		if 4*tokens <= 5*last || tokens == 0 {
			break
		}
		probe := e.fresh(tokens, shortAnswer)
		i, whole := e.alone(probe, e.reading(tokens)+answer)
		if !whole {
			break
		}
		got := cmp.Or(e.probes[i].InputTokens, tokens)
		if 10*got < 7*tokens { // the engine cuts long prompts
			break
		}
		e.rungs = append(e.rungs, rung{probe, got, e.ttft(i)})
	}
	if len(e.rungs) < 2 {
		return ""
	}
	longest := e.rungs[len(e.rungs)-1]
	return fmt.Sprintf("a prompt of %d tokens takes %s", longest.tokens, unit.Seconds(longest.took))
}

// between times the lengths between the rungs, and the rungs again. One timing of
// each would leave the shape of the costs to the luck of a few moments. It goes
// down and up in turn, since llama.cpp charges a prompt for putting the last one away.
func (e *experiment) between() string {
	const requestShare = 0.03
	passes := []float64{0.5, 1, 0.75} // how far each is from one rung to the next
	until, most := e.clock+e.share(betweenShare), len(e.probes)+int(requestShare*float64(e.budget.Requests))
	for pass, part := range passes {
		middle := func(low, high float64) float64 { return low * math.Pow(high/low, part) }
		for n := 1; n < len(e.rungs) && len(e.probes) < most; n++ {
			upper := n
			if pass%2 == 0 {
				upper = len(e.rungs) - n
			}
			low, high := e.rungs[upper-1], e.rungs[upper]
			took := seconds(middle(low.took.Seconds(), high.took.Seconds())) + shortAnswer*e.idleTPOT
			if e.clock+time.Duration(len(passes)-pass+1)*took > until { // the others get their share too
				continue
			}
			if _, whole := e.alone(e.fresh(int(middle(float64(low.Input), float64(high.Input))), shortAnswer), took); !whole {
				return ""
			}
		}
	}
	return ""
}

// cache sends the longest prompt again, and then with more on its end, as an agent's next turn is.
func (e *experiment) cache() string {
	if len(e.rungs) < 2 || e.mix.Embeddings() {
		return ""
	}
	long := e.rungs[len(e.rungs)-1]
	i, whole := e.alone(long.Probe, long.took)
	if !whole {
		return ""
	}
	held := func(o *model.Observation) { o.Cached = cmp.Or(o.Cached, min(long.tokens, o.Input)) }
	if 2*e.probes[i].cached < long.tokens {
		if long.took < 3*e.rungs[0].took { // a hit would not show in the time
			e.notes[i] = untimed
			return ""
		}
		if e.known.NoCache = 2*e.ttft(i) > long.took+e.rungs[0].took; e.known.NoCache {
			return "a prompt that is sent again is read again"
		}
	}
	e.warm, e.notes[i] = e.ttft(i), held
	long.Input += long.Input / 15
	if i, whole := e.alone(long.Probe, long.took); whole {
		e.notes[i] = held
	}
	return fmt.Sprintf("from the cache it takes %s", unit.Seconds(e.warm))
}

func untimed(o *model.Observation) { o.Began, o.Ended = false, false }

// rungWithin is the longest prompt of at most that many tokens that took at most that long.
func (e *experiment) rungWithin(tokens int, took time.Duration) (rung, bool) {
	for _, r := range slices.Backward(e.rungs) {
		if r.Input <= tokens && r.took <= took {
			return r, r.Input > shortPrompt
		}
	}
	return rung{}, false
}

// disturbance sends a long prompt while an answer is under way. The answer's
// longest gap shows whether prompts are read in chunks, and of what size.
func (e *experiment) disturbance() string {
	const answerTokens = 96
	long, ok := e.rungWithin(longPrompt, e.share(beyondShare))
	if !ok || e.idleTPOT == 0 || answerTokens*e.idleTPOT > e.share(2*beyondShare) || e.left(probeShare) < 2 {
		return ""
	}
	answer := e.sendProbe(e.fresh(shortPrompt, e.answerWithin(answerTokens)))
	if !e.await(0, func() bool { return e.probes[answer].TTFT > 0 || e.empty() }) {
		return ""
	}
	prompt := e.sendProbe(e.fresh(long.Input, 1))
	if !e.await(long.took+answerTokens*e.idleTPOT, e.empty) {
		return ""
	}
	a, p := e.probes[answer], e.probes[prompt]
	// A single slot has the prompt wait, and a fast engine may end the answer first.
	if !isWhole(a) || !isWhole(p) || a.LongestGap < 3*e.idleTPOT || a.At+a.E2E < p.At+p.TTFT-long.took/2 {
		return ""
	}
	e.notes[prompt] = func(o *model.Observation) { o.Gap = milliseconds(a.LongestGap) }
	return fmt.Sprintf("a prompt of %d tokens holds up an answer for %s", long.tokens, unit.Seconds(a.LongestGap))
}

// answerWithin shortens an answer that would take much of the engine's context.
func (e *experiment) answerWithin(tokens int) int {
	return min(tokens, max(cmp.Or(e.engine.ContextLength, math.MaxInt32)/8, e.mix.OutputTokens))
}
