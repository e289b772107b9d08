package measure

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/unit"
	"muster/internal/replica/engine"
	"muster/internal/traffic/load"
	"muster/internal/traffic/workload"
)

// session is a Job whose engine is ready.
type session struct {
	*Job
	url    string
	client *engine.Client
	began  time.Time
	result Measurement
}

func (s *session) newSender(mix workload.Mix) *load.Sender {
	return load.New(load.Options{
		URL: s.url, Key: s.Engine.Key, TLS: s.Engine.TLS, Model: s.result.Engine.Model, Mix: mix,
		Timeout: max(load.DefaultTimeout, 2*s.Target.E2E, 2*s.Target.TTFT),
	})
}

// prepare settles the mix, and calibrates it against the engine.
func (s *session) prepare(ctx context.Context) (err error) {
	m, options := &s.result, s.Options
	if s.meantForEmbeddings() {
		options.Mix.Path = workload.EmbeddingsPath
	}
	if s.client.EmbeddingsOnly() {
		options.Mix.Path = workload.EmbeddingsPath
		if err := options.Check(); err != nil {
			return fmt.Errorf("%s serves only embeddings: %w", m.Engine.Model, err)
		}
	}
	if m.Mix, m.Warnings, err = fitMix(options.Mix, m.Engine.ContextLength); err != nil {
		return err
	}
	s.say("measuring %s with %s, for at most %s", m.Engine, m.Mix, m.Budget)

	limited, cancel := context.WithTimeout(ctx, m.Budget.Duration())
	defer cancel()
	c := calibrator{sender: s.newSender(m.Mix), model: m.Engine.Model, mix: m.Mix}
	defer c.sender.Close()
	if err = c.routeBodies(limited, m.Engine.Kind.Routes()); err == nil {
		err = c.negotiate(limited)
	}
	if err == nil {
		m.PrefillPerS, err = c.measure(limited, m.Engine.ContextLength, s.began.Add(m.Budget.Duration()/50))
	}
	m.Mix = c.mix
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case limited.Err() != nil:
		return s.tooShort()
	}
	return err
}

// meantForEmbeddings reports an engine that was started for embeddings and is
// asked nothing about text. llama.cpp still chats then, if its model can.
func (j *Job) meantForEmbeddings() bool {
	started := slices.Contains(j.Command, "--embeddings") || slices.Contains(j.Command, "--embedding")
	return started && j.Target.TTFT == 0 && j.Target.TPOT == 0 && j.Mix.Path == "" && (j.Mix.OutputTokens == 0 || j.Mix.Trace != "")
}

func (s *session) tooShort() error {
	return invalid.Errorf("%w in a budget of %s; raise --budget to at least 50 times what one request takes", ErrTooLittle, s.result.Budget)
}

func (s *session) search(ctx context.Context) (*Report, error) {
	m := &s.result
	sender := s.newSender(m.Mix)
	defer sender.Close()
	subject := newSockets(ctx, sender)
	subject.probes = workload.NewPrompts(workload.Mix{Path: m.Mix.Path, Dialect: m.Mix.Dialect}, m.Engine.Model, rand.Uint64())
	subject.timesTokens = s.Target.TPOT > 0 && !m.Mix.Embeddings()
	watching, stopWatching := context.WithCancel(ctx)
	defer stopWatching()
	strangers := make(chan int, 1)
	go func() { strangers <- watchTraffic(watching, s.client, subject) }()

	budget := Budget{
		Time:     max(m.Budget.Duration()-time.Since(s.began), time.Millisecond),
		Requests: cmp.Or(s.MaxRequests, min(max(int(enoughMisses/s.Target.MissShare()), 20_000), maxRequests)),
	}
	search := NewSearch(subject, Plan{Target: s.Target, Mix: m.Mix, Engine: m.Engine, Budget: budget, Seed: rand.Uint64(), Report: (&narrator{session: s}).tell})
	estimate, err := s.find(search, subject)
	stopWatching()
	evidence := evidence{search: search, estimate: estimate, seen: subject.observations, strangers: <-strangers}
	if err != nil || errors.Is(subject.Err(), errNoTokenCounts) {
		return nil, s.explain(err, evidence, subject.Err())
	}

	search.describe(m, estimate)
	m.Date, m.Took = time.Now().UTC(), unit.Seconds(time.Since(s.began).Round(time.Millisecond))
	m.Warnings = append(m.Warnings, evidence.warnings(m)...)
	if m.Mix.Bodies {
		m.Mix = observedMix(m.Mix, search.records)
	}
	stopped := cmp.Or(subject.Err(), s.checkUnchanged(ctx))
	if stopped != nil {
		stopped = s.cutShort(stopped)
	}
	report := &Report{Measurement: *m, Weakness: evidence.weakness(m)}
	if s.Samples {
		report.Samples = samplesCSV(search.records, s.Target)
	}
	return report, stopped
}

// find runs the search and any confirmation, and sets the rate.
func (s *session) find(search *Search, subject *sockets) (Estimate, error) {
	defer subject.Abandon()
	if err := search.Run(); err != nil {
		return Estimate{}, err
	}
	m := &s.result
	m.Confidence = Estimated
	if subject.Err() != nil {
		m.Confidence = Partial
		search.forget(subject.spoiled)
	}
	estimate, err := search.Estimate()
	if err != nil {
		return estimate, err
	}
	m.Rate, m.Fitted = unit.Rate(significant(estimate.Rate, 3)), unit.Rate(significant(estimate.Fitted, 3))
	m.FitError = significant(estimate.Error, 2)
	if s.Confirm && m.Confidence == Estimated {
		requests := confirmRequests(s.Target)
		s.say("confirming %s with %d fresh requests, which takes about %s", m.Rate, requests, unit.Seconds(seconds(float64(requests)/float64(m.Rate))))
		m.Confirmations = search.Confirm(float64(m.Rate))
		for _, run := range m.Confirmations {
			if m.Rate = run.Rate; run.Passed {
				m.Confidence = Confirmed
			}
		}
	}
	return estimate, nil
}

// checkUnchanged catches a restart onto another build or model that broke no request.
func (s *session) checkUnchanged(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	now, err := s.client.Identify(ctx)
	if differences := s.result.Engine.Differences(now); err == nil && len(differences) > 0 {
		s.result.Confidence = Partial
		return fmt.Errorf("%w: its %s", errEngineLost, differences[0])
	}
	return nil
}

// cutShort notes why the run ended early, and returns that as the run's error.
func (s *session) cutShort(cause error) error {
	if errors.Is(cause, context.Canceled) {
		cause = errInterrupted{cause}
	}
	consequence := "the result is partial, and no later step uses it unasked"
	if s.result.Confidence != Partial {
		consequence = "the search had finished, so its result stands"
	}
	reason, _, _ := strings.Cut(cause.Error(), "\n")
	s.result.Warnings = append(s.result.Warnings, fmt.Sprintf("cut short after %s (%s); %s", s.result.Took, reason, consequence))
	return cause
}

// errInterrupted is a cancellation in the operator's words.
type errInterrupted struct{ error }

func (errInterrupted) Error() string   { return "interrupted" }
func (e errInterrupted) Unwrap() error { return e.error }

// explain turns a search with no answer into a message with a cause and a fix.
func (s *session) explain(err error, e evidence, stopped error) error {
	switch {
	case stopped != nil:
		return stopped
	case errors.Is(err, ErrTooLittle):
		return s.tooShort()
	case errors.Is(err, errIdleFails):
		return idleFailure(fmt.Sprintf("%d of %d requests", e.seen.failed, e.seen.failed+e.seen.whole), e.seen.firstStatus, e.seen.firstError)
	}
	if _, ok := errors.AsType[lightFailures](err); ok {
		err = fmt.Errorf("%w. In all, %d of %d failed; the first: %s. Mend what the engine's log shows, and measure again",
			err, e.seen.failed, e.seen.failed+e.seen.whole, strings.TrimSuffix(e.seen.firstError, "."))
		if rejected(e.seen.firstStatus) {
			err = invalid.Errorf("%w; or measure requests that it takes, with --input-tokens, --output-tokens or --trace", err)
		}
	}
	for _, warning := range []string{e.otherTraffic(), e.slowSender()} {
		if warning != "" {
			err = fmt.Errorf("%w. Also, %s", err, warning)
		}
	}
	return err
}
