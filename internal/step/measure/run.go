package measure

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/pause"
	"muster/internal/base/secret"
	"muster/internal/base/slo"
	"muster/internal/base/unit"
	"muster/internal/record/store"
	"muster/internal/replica/engine"
	"muster/internal/replica/fleet"
	"muster/internal/replica/fleet/child"
	"muster/internal/traffic/workload"
)

// DefaultBudget is how long a measurement may take unless the operator says otherwise.
const DefaultBudget = 10 * time.Minute

const (
	leastBudget = time.Second
	// enoughMisses ends a search before its time once it has sent the requests
	// among which the target allows this many misses: 20,000 at p99.
	enoughMisses  = 200
	leastRequests = 50
	maxRequests   = 300_000
)

// Options are the operator's choices. They travel as JSON to a server that
// measures one of its own replicas.
type Options struct {
	// Target defaults to that of the pool's latest measurement.
	Target slo.Target `json:"target"`
	// Mix is the traffic. Lengths left at zero get defaults that fit the engine.
	Mix workload.Mix `json:"workload"`
	// BuiltIn names a built-in workload, which replaces Mix.
	BuiltIn string `json:"built_in,omitempty"`
	// Budget bounds the run from when the engine is ready. Zero means DefaultBudget.
	Budget unit.Seconds `json:"budget_s,omitempty"`
	// MaxRequests also bounds the search. Zero means enough to settle the answer.
	MaxRequests int `json:"max_requests,omitempty"`
	// Confirm adds fresh runs after the search, outside the budget.
	Confirm bool `json:"confirm,omitempty"`
	// Samples asks for Report.Samples.
	Samples bool `json:"samples,omitempty"`
}

// Check reports options that cannot work, as a invalid.Errorf error.
func (o Options) Check() error {
	switch {
	case o.Target.IsZero():
		return invalid.Errorf("a measurement needs a target; give one, as in --target ttft=2s,tpot=80ms")
	case o.Budget != 0 && o.Budget.Duration() < leastBudget:
		return invalid.Errorf("a budget of %s is too short to measure anything; give --budget at least %s", o.Budget, leastBudget)
	case o.MaxRequests != 0 && (o.MaxRequests < leastRequests || o.MaxRequests > maxRequests):
		return invalid.Errorf("--max-requests is %d; give a number from %d to %d", o.MaxRequests, leastRequests, maxRequests)
	case o.BuiltIn != "" && o.BuiltIn != workload.AgentName:
		return invalid.Errorf("there is no built-in workload %q; give --workload agent, or --trace with a file", o.BuiltIn)
	case o.Mix.Embeddings() && o.Traffic().OfSessions():
		return invalid.Errorf("sessions are conversations, so they cannot be sent as embeddings; give --input-tokens, or a trace of single requests")
	case o.Confirm && o.Traffic().OfSessions():
		return invalid.Errorf("--confirm proves a rate of single requests, not a count of sessions; leave it out")
	case o.Mix.Embeddings() && o.Target.E2E == 0:
		return invalid.Errorf("embeddings come in one piece, so their target is e2e; write it like --target e2e=200ms")
	}
	return o.Mix.Check()
}

// Traffic is the workload that the options give.
func (o Options) Traffic() Traffic { return Traffic{Mix: o.Mix, BuiltIn: o.BuiltIn} }

// Job is one measurement: its options, its subject, and where the result goes.
type Job struct {
	Options

	// URL is a running replica. With no URL, Command is started, measured and
	// stopped; with one, Command only says how that replica was started.
	URL     string
	Command []string
	// Replica names the pool member at URL, and Version its fleet.Spec.Version.
	Replica, Version string
	Engine           engine.Options
	// Dir is the state folder, which keeps Command's log.
	Dir          string
	GPUs         child.GPUs
	Ports        fleet.Ports
	StartTimeout time.Duration

	// Store, if set, gets the entry.
	Store *store.Store
	Pool  string
	Actor store.Actor
	Why   string
	// Progress, if set, gets a line at each step.
	Progress func(line string)
}

// Report is a Job's result.
type Report struct {
	Measurement
	// Samples is every request as CSV, if Options.Samples was set.
	Samples string `json:"samples_csv,omitempty"`
	// Weakness is the gravest of the warnings that the rate may be far below what
	// the replica can do, with its fix, or "".
	Weakness string `json:"-"`
	// Fits, if the job started the engine, says why this machine has no room
	// for that many like it.
	Fits func(count int) error `json:"-"`
}

// Run measures one replica and appends the entry. It can return both a report
// and an error: when ctx ends or the engine is lost in mid-run, the report is
// labelled Partial, and is appended all the same. No child is left running.
func Run(ctx context.Context, job Job) (*Report, error) {
	job.Pool = cmp.Or(job.Pool, store.DefaultPool)
	if err := job.inheritTarget(ctx); err != nil {
		return nil, err
	}
	if err := job.Check(); err != nil {
		return nil, err
	}
	report, err := job.startAndMeasure(ctx)
	if report == nil {
		return nil, err
	}
	return report, errors.Join(err, job.keep(ctx, &report.Measurement))
}

// keep appends a measurement, even if ctx has ended, and sets its Entry.
func (j *Job) keep(ctx context.Context, m *Measurement) error {
	if j.Store == nil {
		return nil
	}
	saving, cancel := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
	defer cancel()
	entry, err := j.Store.Append(saving, store.Entry{
		Time: m.Date, Pool: j.Pool, Kind: store.KindMeasurement, Actor: j.Actor, Why: j.Why, Summary: m.Summary(), Data: store.Encode(m),
	})
	if err != nil {
		return fmt.Errorf("keep the measurement in the thread: %w", err)
	}
	m.Entry = entry.ID
	return nil
}

func (j *Job) inheritTarget(ctx context.Context) error {
	if !j.Target.IsZero() || j.Store == nil {
		return nil
	}
	earlier, err := Recent(ctx, j.Store, j.Pool, 1)
	for _, m := range earlier {
		m.Target.Percentile = cmp.Or(j.Target.Percentile, m.Target.Percentile)
		j.Target = m.Target
		j.say("using the target of entry %d, %s", m.Entry, m.Goal())
	}
	return err
}

func (j *Job) startAndMeasure(ctx context.Context) (*Report, error) {
	if j.URL != "" {
		return j.measure(ctx, j.URL)
	}
	if err := fleet.CheckCommand(j.Command); err != nil {
		return nil, err
	}
	j.say("starting %s", j.subject())
	// The child is stopped below, once its requests have been given up.
	child, err := child.StartOne(context.WithoutCancel(ctx), j.Dir, j.Command, child.OneOptions{Pool: j.Pool, GPUs: j.GPUs, Ports: j.Ports, Key: j.Engine.Key})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	var watching sync.WaitGroup
	watching.Go(func() {
		<-child.Exited()
		cancel(child.Err())
	})
	report, err := j.measure(ctx, child.URL)
	if errors.Is(err, errEngineLost) {
		pause.For(ctx, time.Second) // its exit, with its log, says more than a lost connection
		err = cmp.Or(child.Err(), err)
	}
	if report != nil {
		report.Fits = child.Fits()
	}
	child.Stop()
	watching.Wait()
	if left := child.Left(); left != nil {
		j.say("%v", left)
	}
	return report, err
}

func (j *Job) subject() string {
	if j.URL == "" {
		return secret.ShowCommand(j.Command)
	}
	return cmp.Or(j.Replica, secret.MaskURL(j.URL))
}

func (j *Job) say(format string, args ...any) {
	if j.Progress != nil {
		j.Progress(fmt.Sprintf(format, args...))
	}
}

func (j *Job) measure(ctx context.Context, url string) (*Report, error) {
	options := j.Engine
	options.Command = func() []string { return j.Command }
	client := engine.NewClient(url, options)
	defer client.Close()
	started := time.Now()
	identity, err := j.awaitReady(ctx, client)
	if err != nil {
		return nil, err
	}
	s := session{Job: j, url: url, client: client, began: time.Now()}
	s.result = Measurement{
		Target: j.Target, Engine: identity, Simulated: identity.Simulated,
		Budget:  cmp.Or(j.Budget, unit.Seconds(DefaultBudget)),
		Command: secret.MaskCommand(j.Command), URL: secret.MaskURL(j.URL), Replica: j.Replica,
		Version: cmp.Or(j.Version, fleet.Spec{Command: j.Command}.Version()),
	}
	if j.URL == "" {
		s.result.StartUp = unit.Seconds(s.began.Sub(started))
	}
	if j.Traffic().OfSessions() {
		return s.searchSessions(ctx)
	}
	if err := s.prepare(ctx); err != nil {
		return nil, err
	}
	return s.search(ctx)
}

// searchSessions learns the replica's costs from the sessions' turns, sent with no
// pause, and then plays the sessions on the model, pauses and all.
func (s *session) searchSessions(ctx context.Context) (_ *Report, err error) {
	job := *s.Job
	var warnings []string
	if job.Mix, warnings, err = s.Traffic().fitSessions(s.result.Engine.ContextLength); err != nil {
		return nil, err
	}
	s.Job = &job
	if err := s.prepare(ctx); err != nil {
		return nil, err
	}
	s.result.Mix, s.result.Warnings = s.result.checkMix(), append(warnings, s.result.Warnings...)
	report, err := s.search(ctx)
	switch {
	case err != nil:
	case report.Model == nil:
		return nil, s.tooShort()
	default:
		s.say("playing the sessions on the model, with their pauses")
		if report.countSessions(ctx); ctx.Err() != nil {
			report.Confidence = Partial
			return report, errInterrupted{context.Cause(ctx)}
		}
		if report.Uncounted() {
			return nil, invalid.Errorf("by its model, this replica ends no turn of these sessions in half an hour; measure a faster one, or shorter sessions")
		}
	}
	return report, err
}
