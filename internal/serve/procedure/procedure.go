// Package procedure runs the five steps in order: measure, size, route, drain
// and drill. Each reads what the one before it left in the thread.
package procedure

import (
	"context"
	"errors"
	"fmt"
	"runtime"

	"muster/internal/base/unit"
	"muster/internal/config"
	"muster/internal/record/change"
	"muster/internal/serve"
	"muster/internal/serve/api"
	"muster/internal/serve/checklist"
	"muster/internal/step/drill"
	"muster/internal/step/drill/check"
	"muster/internal/step/measure"
	"muster/internal/step/size"
)

// Job is the operator's choices for each step.
type Job struct {
	Pool    string
	By      *change.Change
	Measure measure.Job
	Size    size.Options
	// CountChosen says that the operator gave the count of replicas, or the GPUs that bound it.
	CountChosen bool
	// Original is set when a shared checklist is being run.
	Original config.Original
}

// Result holds each step's artifact; those of steps not reached are nil.
type Result struct {
	Measurement *measure.Measurement `json:"measurement"`
	Sizing      *size.Sizing         `json:"sizing"`
	Check       *check.Report        `json:"check"`
	Drill       *drill.Report        `json:"drill"`
	// Checklist sets the figures beside those of the job's Original, if it has one.
	Checklist []checklist.Pair `json:"checklist,omitempty"`
}

// Step is one of the five, counted from 1.
type Step int

// The steps, in order.
const (
	Measure Step = iota + 1
	Size
	Route
	Drain
	Drill
)

func (s Step) String() string {
	return [...]string{"Measure", "Size", "Route", "Drain", "Drill"}[s-1]
}

// Audience hears each step begin, and what it found.
type Audience interface {
	Begin(Step)
	Measured(*measure.Report)
	Sized(*size.Sizing)
	// Routed gets the status of the job's pool, at full strength.
	Routed(api.Status)
	Checked(*check.Report)
	// Drains gets the drain timeout, and where it came from in words.
	Drains(timeout unit.Seconds, reason string)
	Drilled(*drill.Report)
}

// ErrNotProved marks the error of a pool that serves, but failed its check or its drill.
var ErrNotProved = errors.New("the pool is not proved")

// Run takes an open server through the five steps, and leaves it serving. It
// finds what it can wrong with the job before it spends time measuring.
func Run(ctx context.Context, s *serve.Server, job Job, audience Audience) (Result, error) {
	result, err := takeSteps(ctx, s, job, audience)
	if job.Original != nil {
		result.Checklist = checklist.Artifacts{Measurement: result.Measurement, Sizing: result.Sizing, Drill: result.Drill}.Beside(job.Original)
	}
	return result, err
}

func takeSteps(ctx context.Context, s *serve.Server, job Job, audience Audience) (result Result, err error) {
	if err := job.Size.Prepare(ctx); err != nil {
		return result, err
	}
	audience.Begin(Measure)
	job.Measure.Store = s.Store()
	measured, err := measure.Run(ctx, job.Measure)
	if measured != nil {
		result.Measurement = &measured.Measurement
		audience.Measured(measured)
	}
	if err != nil {
		return result, err
	}

	audience.Begin(Size)
	// The sizing is recorded only once its count has passed, or the next `serve` would start it.
	job.Size.Measurement, job.Size.DryRun = result.Measurement, true
	if result.Sizing, err = size.Size(ctx, s.Store(), job.Size); err != nil {
		return result, err
	}
	count, err := allowedCount(s, job, measured, result.Sizing)
	if err == nil {
		err = size.Record(ctx, s.Store(), job.Size, result.Sizing)
	}
	if audience.Sized(result.Sizing); err != nil {
		return result, err
	}

	audience.Begin(Route)
	if err := route(ctx, s, job, count, result.Sizing); err != nil {
		return result, err
	}
	status := s.Status().Only(job.Pool)
	audience.Routed(status)
	if result.Check, err = s.Check(ctx, job.By, job.Pool); result.Check != nil {
		audience.Checked(result.Check)
	}
	if err != nil {
		return result, notProved(ctx, err)
	}

	audience.Begin(Drain)
	settings, err := s.Config().Pool(job.Pool)
	if err != nil {
		return result, err
	}
	audience.Drains(status.Pools[0].DrainTimeout, drainReason(settings, result.Measurement))

	audience.Begin(Drill)
	if result.Drill, err = s.Drill(ctx, job.By, job.Pool, drill.Options{Brief: true}); result.Drill != nil {
		audience.Drilled(result.Drill)
	}
	return result, notProved(ctx, err)
}

func notProved(ctx context.Context, err error) error {
	if err != nil && ctx.Err() == nil {
		return fmt.Errorf("%w: %w", ErrNotProved, err)
	}
	return err
}

// allowedCount is the sized count, unless the operator gave another, or why it must not be started.
func allowedCount(s *serve.Server, job Job, measured *measure.Report, sizing *size.Sizing) (int, error) {
	count, err := s.StartingCount(job.Pool, sizing)
	if err != nil {
		return 0, err
	}
	var unfit, unfounded error
	if measured.Fits != nil {
		unfit = measured.Fits(count)
	}
	if !job.CountChosen {
		unfounded = checkCount(count, measured, sizing, runtime.NumCPU())
	}
	switch {
	case unfounded != nil:
		return 0, errors.Join(unfit, unfounded)
	case unfit != nil:
		return 0, fmt.Errorf("%w. The measurement is kept: `muster size --peak RATE` with a lower one, or `muster serve --replicas N -- COMMAND`, goes on from it", unfit)
	}
	return count, nil
}

func route(ctx context.Context, s *serve.Server, job Job, count int, sizing *size.Sizing) (err error) {
	if err := s.Start(ctx); err != nil {
		return err
	}
	if err := s.AwaitReady(ctx); err != nil {
		return err
	}
	// An earlier `scale` survives a restart, but not a new run of the procedure.
	if count > 0 && s.Status().Only(job.Pool).Pools[0].Desired < count {
		scale := change.New(job.By.Actor, change.Request{Action: change.Scale, Pool: job.Pool, Why: job.By.Why, Count: &count}).Tell(job.By.Say)
		scale.RestsOn = []int64{sizing.Entry}
		_, err = s.Do(ctx, scale)
	}
	return err
}

func drainReason(settings *config.Pool, m *measure.Measurement) string {
	if settings.Given("drain-timeout") {
		return "as set by the " + settings.Origin("drain-timeout").String()
	}
	return fmt.Sprintf("twice the longest generation (%v measured), and at least a minute", m.LongestGeneration)
}
