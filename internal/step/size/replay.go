package size

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"muster/internal/base/invalid"
	"muster/internal/base/unit"
	"muster/internal/replica/schedule"
	"muster/internal/replica/sim"
	"muster/internal/traffic/workload"
)

// maxReplayRequests bounds a replay's time. A longer trace gives its busiest stretch.
const maxReplayRequests = 50_000

// Replay is the trace played through the scheduler to simulated replicas, with
// no spare. Every figure in it is simulated.
type Replay struct {
	Simulated bool `json:"simulated"`
	// Base is the smallest count that held the target, or zero if none up to
	// MostTried did.
	Base      int `json:"base"`
	MostTried int `json:"most_tried"`
	// PlainBase is the sum's count, and PlainAttainment the share of requests
	// that met the target with it.
	PlainBase       int     `json:"plain_base"`
	PlainAttainment float64 `json:"plain_attainment"`
	// Attainment is the same with Base, or with MostTried if no count held.
	Attainment float64 `json:"attainment"`
	// Used says that the sizing's base is this Base.
	Used     bool         `json:"used"`
	Requests int          `json:"requests"`
	Duration unit.Seconds `json:"duration_s"`
	Fit      Fit          `json:"fit"`
}

func (s *Sizing) checkByReplay(ctx context.Context, o *Options) error {
	m := o.Measurement
	if s.PeakSessions > 0 && !o.NoReplay {
		return s.replaySessions(ctx, o)
	}
	if o.demand == nil || m == nil || o.NoReplay {
		return nil
	}
	trace, err := o.demand.Trace(ctx, maxReplayRequests)
	if err == nil && m.Idle.E2E.Median == 0 {
		err = errors.New("the measurement has no latencies to fit the simulator to")
	}
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case err != nil && o.UseReplay:
		return invalid.Errorf("--use-replay: %w; give a trace with token counts, or size by the plain sum", err)
	case err != nil:
		s.Demand.Notes = append(s.Demand.Notes, "the sum was not checked by replay: "+err.Error())
		return nil //nolint:nilerr // the sum stands without its check, and the note says why
	}
	o.progress(fmt.Sprintf("Fitting the simulator to the measurement, and replaying %d requests.", len(trace.Requests)))
	model, fit, err := fitModel(ctx, m, trace)
	if err != nil {
		return err
	}
	p := player{model: model, requests: replayRequests(trace.Requests), speed: 1 + s.Growth, config: m.Routing(o.Policy), noCache: noCache(m)}
	if s.Replay, err = p.search(ctx, s.Base); err != nil {
		return err
	}
	s.Replay.Fit, s.Replay.Duration = fit, unit.Seconds(trace.Duration())
	s.doubtFit(m.Mix, trace)
	return s.heedReplay(o.UseReplay)
}

func (s *Sizing) heedReplay(use bool) error {
	r := s.Replay
	switch {
	case r.Base == 0:
		text := fmt.Sprintf("in a simulated replay no count holds the target: with %d replicas only %s of requests meet it, so some are too long for it even alone",
			r.MostTried, Percent(r.Attainment))
		if use {
			return invalid.Errorf("%s; loosen the target, or size by the plain sum", text)
		}
		s.Warnings = append(s.Warnings, text)
	case use:
		if r.Base < s.Base && !r.Fit.trusted() {
			s.warn("THE POOL MAY BE TOO SMALL: --use-replay lowered the base from %d to %d on a poor fit; measure again with a longer --budget, or keep the sum", s.Base, r.Base)
		}
		r.Used, s.Base = true, r.Base
		s.Sum += fmt.Sprintf("; a simulated replay needs %d", r.Base)
	case r.Base > s.Base:
		s.warn("THE SUM IS TOO SMALL FOR THIS TRACE: a simulated replay needs %d replicas before spares, not %d, with which only %s of requests meet the target; "+
			"--use-replay sizes by it", r.Base, s.Base, Percent(r.PlainAttainment))
	case r.Base < s.Base && !r.Fit.trusted():
		s.warn("the replay disagrees with the sum: in simulation a base of %d holds the target, not %d; with so poor a fit, keep the sum", r.Base, s.Base)
	case r.Base < s.Base:
		s.warn("the replay disagrees with the sum: in simulation a base of %d holds the target, not %d; --use-replay sizes by it", r.Base, s.Base)
	}
	return nil
}

func (s *Sizing) doubtFit(measured workload.Mix, trace *workload.Trace) {
	const unlike = 1.5
	if fit := s.Replay.Fit; !fit.trusted() {
		s.warn("the simulator fits this engine poorly (latencies off by %s, speed scaled by %.2f), so take the replay as a hint", Percent(fit.Error), 1/fit.Slowdown)
	}
	mix := workload.TraceMix(trace)
	differ := func(a, b int) bool { return float64(max(a, b)) > unlike*float64(min(a, b))+16 }
	if differ(mix.InputTokens, measured.InputTokens) || differ(mix.OutputTokens, measured.OutputTokens) {
		s.warn("this trace averages %d tokens in and %d out, but the measurement used %d and %d; measure again with --trace %s",
			mix.InputTokens, mix.OutputTokens, measured.InputTokens, measured.OutputTokens, trace.Name)
	}
}

func replayRequests(requests []workload.Request) []sim.ReplayRequest {
	replayed := make([]sim.ReplayRequest, len(requests))
	for i, r := range requests {
		replayed[i] = sim.ReplayRequest{At: r.At, InputTokens: r.InputTokens, OutputTokens: max(r.OutputTokens, 1), Blocks: r.Blocks}
	}
	return replayed
}

// A player replays one list of requests on pools of several sizes.
type player struct {
	model    sim.Model
	config   schedule.Config
	requests []sim.ReplayRequest
	speed    float64
	noCache  bool
}

func (p player) play(replicas int, stopEarly bool) sim.ReplayResult {
	pool := slices.Repeat([]sim.Model{p.model}, replicas)
	return sim.Replay{Replicas: pool, Config: p.config, Speed: p.speed, NoCache: p.noCache, StopEarly: stopEarly}.Run(p.requests)
}

func (p player) attainment(result sim.ReplayResult) float64 {
	return 1 - float64(result.Misses)/float64(len(p.requests))
}

// search finds the smallest count that holds, outward from the plain one.
func (p player) search(ctx context.Context, plain int) (*Replay, error) {
	// More replicas than requests cannot help.
	limit := min(16*plain+48, len(p.requests), unit.MaxReplicas)
	r := &Replay{Simulated: true, PlainBase: plain, Requests: len(p.requests)}
	tooFew, enough := 0, min(plain, limit)
	result := p.play(enough, false)
	r.PlainAttainment = p.attainment(result)
	for !result.Held && enough < limit && ctx.Err() == nil {
		tooFew, enough = enough, min(2*enough, limit)
		result = p.play(enough, enough < limit)
	}
	r.MostTried = enough
	for result.Held && enough-tooFew > 1 && ctx.Err() == nil {
		middle := (tooFew + enough) / 2
		if tried := p.play(middle, true); tried.Held {
			enough, result = middle, tried
		} else {
			tooFew = middle
		}
	}
	if r.Attainment = p.attainment(result); result.Held {
		r.Base = enough
	}
	return r, ctx.Err()
}
