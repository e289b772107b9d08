package schedule

import (
	"cmp"
	"math"
)

// timePrefill ends a ticket's prefill at its first token, and learns from it.
// Engines work through prompts in order, so one took from the previous first
// token on its replica, or from its own start if that was later.
func (s *Scheduler) timePrefill(now float64, t *Ticket) {
	r := t.on
	if !t.prefilling {
		return
	}
	took, followed, inOrder := now-r.headSince, t.bound < r.headSince, r.prefills[0] == t
	r.reach(now, t)
	if !inOrder || t.shared {
		return // its time is not its own
	}
	t.timed = true
	cached, exact := 0.0, true
	if t.visit != nil {
		cached, exact = s.timeHit(t, took)
	}
	if !t.managed {
		cached, exact = s.judgeClaim(t, took), true
	}
	if t.cached = cached; !exact {
		return
	}
	r.pace.observe(s.cost.observe(sizeOf(t.Prompt.Bytes, cached), followed, took))
}

// judgeClaim tells from a prefill's time whether its cache hit happened, since
// few engines report it, and returns the bytes that were probably cached.
func (s *Scheduler) judgeClaim(t *Ticket, took float64) float64 {
	c := t.match.of(t.on)
	if c == nil {
		return t.match.common
	}
	cold := s.cost.seconds(sizeOf(t.Prompt.Bytes, t.match.common)) * t.on.pace.slowness
	warm := s.cost.seconds(sizeOf(t.Prompt.Bytes, c.sent)) * t.on.pace.slowness
	if !s.cost.known() || cold-warm < cold/3+2*s.cost.latency() {
		return c.likely // too small a difference to see
	}
	if took-s.cost.latency() > (cold+warm)/2 {
		s.recall.observe(c.age, 0)
		return t.match.common
	}
	s.recall.observe(c.age, 1)
	return c.sent
}

// learnFromEnd takes what a whole answer tells.
func (s *Scheduler) learnFromEnd(now float64, t *Ticket, usage Usage) {
	if usage.InputTokens > 0 && t.Prompt.Bytes > 0 {
		s.promptBytes.add(float64(t.Prompt.Bytes))
		s.promptTokens.add(float64(usage.InputTokens))
	}
	// An embedding, or an answer of one token, ends with its prefill.
	if !t.Stream && usage.InputTokens > 0 && usage.OutputTokens <= 1 {
		s.endsWithPrefill.add(1)
		s.timePrefill(now, t)
	} else if !t.Stream {
		s.endsWithPrefill.add(0)
	}
	s.reportsCache = s.reportsCache || usage.CachedTokens > 0
	s.countHits(t, usage)
	if limit := seconds(s.config.Target.TPOT); limit > 0 && t.Stream && usage.OutputTokens > 1 {
		t.on.breather.observe((now-t.firstToken)/float64(usage.OutputTokens-1)/limit, usage.OutputTokens-1)
	}
	s.decodeTime.add(max(now-t.firstToken, 0))
}

// countHits takes the engine's word for what was cached, if it gives one.
func (s *Scheduler) countHits(t *Ticket, usage Usage) {
	bytes, tokens := float64(t.Prompt.Bytes), float64(usage.InputTokens)
	if !s.reportsCache || tokens == 0 {
		tokens = cmp.Or(tokens, bytes/s.bytesPerToken())
		s.hits.add(tokens, tokens*t.cached/max(bytes, 1))
		return
	}
	s.hits.add(tokens, min(float64(usage.CachedTokens), tokens))
	cached := bytes * float64(usage.CachedTokens) / tokens
	if t.visit != nil {
		s.judgeRoom(t, cached)
	}
	if c := t.match.of(t.on); c != nil && !t.timed {
		s.recall.observe(c.age, min(max((cached-t.match.common)/(c.sent-t.match.common), 0), 1))
	}
}

func (s *Scheduler) bytesPerToken() float64 {
	if s.promptTokens.count == 0 {
		return defaultBytesPerToken
	}
	return s.promptBytes.value / s.promptTokens.value
}

// pace is how one replica's prefills compare with the pool's.
type pace struct {
	took, expected float64 // decayed sums
	// slowness is 2 for a replica that takes twice as long as a typical one.
	slowness float64
	// rated is slowness for choosing between replicas. It is 1 for all that are
	// near the typical, so that noise does not make favourites among equals.
	rated float64
}

var typicalPace = pace{slowness: 1, rated: 1}

func (p *pace) observe(took, expected float64) {
	// Every replica is credited with doubt seconds of prefill at the pool's
	// speed, so that noise on short prompts does not make one look slow.
	const memory, doubt, near = 64, 0.25, 0.15
	p.took += took - p.took/memory
	p.expected += expected - p.expected/memory
	p.slowness = (p.took + doubt) / (p.expected + doubt)
	if p.rated = p.slowness; math.Abs(p.slowness-1) < near {
		p.rated = 1
	}
}
