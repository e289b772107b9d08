package cli

import (
	"cmp"
	"context"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"muster/internal/base/invalid"
	"muster/internal/base/slo"
	"muster/internal/step/measure"
	"muster/internal/traffic/workload"
)

// trafficFlags give a target and a workload: to measure with, or for a what-if of `size`.
type trafficFlags struct {
	set *pflag.FlagSet

	target                    string
	percentile                float64
	trace, builtIn            string
	inputTokens, outputTokens int
	lengths                   workload.Pairs
	prefixShare               float64
	embeddings                bool
	read                      *workload.ReadOptions
	// history is how far back the pool's own record gives the traffic.
	history time.Duration
	// bySessions reads a file that could be either kind as sessions.
	bySessions bool
}

// addWhatIfFlags registers those that `size` takes.
func addWhatIfFlags(cmd *cobra.Command) *trafficFlags {
	set := cmd.Flags()
	f := &trafficFlags{set: set, read: readFlags(cmd)}
	set.StringVar(&f.target, "target", "", "what if: other latency `limits` than the measured ones")
	set.Float64Var(&f.percentile, "percentile", 0, "what if: another `percent` of requests must meet the target")
	set.StringVar(&f.trace, "trace", "", "what if: the traffic is that of this `file` of token counts or sessions")
	set.StringVar(&f.builtIn, "workload", "", "what if: the traffic is the built-in one of this `name`: agent")
	set.IntVar(&f.inputTokens, "input-tokens", 0, "what if: each prompt has this `number` of tokens")
	set.IntVar(&f.outputTokens, "output-tokens", 0, "what if: each answer has this `number` of tokens")
	return f
}

func (f *trafficFlags) parseTarget() (target slo.Target, err error) {
	if f.set.Changed("target") {
		if target, err = slo.ParseTarget(f.target); err != nil {
			return target, invalid.Errorf("%w", err)
		}
	}
	if f.set.Changed("percentile") {
		if err := slo.CheckPercentile(f.percentile); err != nil {
			return target, invalid.Errorf("--percentile %g: %w", f.percentile, err)
		}
		target.Percentile = f.percentile
	}
	return target, nil
}

// given reports whether a flag names the traffic.
func (f *trafficFlags) given() bool {
	return f.trace != "" || f.builtIn != "" || f.lengths != nil || f.inputTokens != 0 || f.outputTokens != 0 || f.embeddings
}

func (f *trafficFlags) check() error {
	fixed := f.inputTokens != 0 || f.outputTokens != 0
	switch {
	case f.set.Changed("input-tokens") && f.inputTokens < 1, f.set.Changed("output-tokens") && f.outputTokens < 1:
		return invalid.Errorf("--input-tokens and --output-tokens are each at least 1")
	case f.trace != "" && fixed:
		return invalid.Errorf("the trace gives the lengths; give --trace or --input-tokens and --output-tokens, not both")
	case f.embeddings && f.outputTokens > 0:
		return invalid.Errorf("embeddings have no output tokens; leave out --output-tokens")
	case f.lengths != nil && (f.trace != "" || fixed):
		return invalid.Errorf("--lengths gives the lengths; leave out --trace, --input-tokens and --output-tokens")
	case f.prefixShare > 1, f.prefixShare > 0 && f.lengths == nil:
		return invalid.Errorf("--prefix-share is a share up to 100%%, and goes with --lengths")
	case f.set.Changed("workload") && f.builtIn != workload.AgentName:
		return invalid.Errorf("there is no built-in workload %q; give --workload agent, or --trace with a file", f.builtIn)
	case f.builtIn != "" && (f.trace != "" || f.lengths != nil || fixed || f.embeddings):
		return invalid.Errorf("--workload gives the traffic; leave out --trace, --embeddings and the flags for lengths")
	default:
		return nil
	}
}

// traffic checks the flags, and reads the trace or the pool's record.
func (f *trafficFlags) traffic(ctx context.Context, a *app) (t measure.Traffic, err error) {
	t = measure.Traffic{Mix: workload.FixedMix(f.inputTokens, f.outputTokens), BuiltIn: f.builtIn}
	switch err = f.check(); {
	case err != nil:
	case f.history > 0: // It outranks what muster.yaml says.
		t = measure.Traffic{}
		t.Mix, err = a.recordedMix(ctx, f.history)
	case f.lengths != nil:
		t.Mix = workload.ListedMix(f.lengths, f.prefixShare)
	case f.trace != "":
		t.Mix, err = f.readTrace()
	}
	for _, note := range t.Mix.Notes {
		a.progress("%s: %s", t.Mix.Trace, note)
	}
	if f.embeddings && !t.Mix.Bodies {
		t.Mix.Path = workload.EmbeddingsPath
	}
	return t, err
}

func (f *trafficFlags) readTrace() (workload.Mix, error) {
	if f.bySessions || workload.HoldsSessions(f.trace) {
		trace, err := workload.ReadSessions(f.trace)
		if err != nil {
			return workload.Mix{}, err
		}
		return workload.SessionMix(trace), nil
	}
	read := *f.read
	if f.embeddings {
		read.Route = cmp.Or(read.Route, "embeddings")
	}
	trace, err := workload.ReadTrace(f.trace, read)
	if err != nil {
		return workload.Mix{}, err
	}
	return workload.TraceMix(trace), nil
}

// recordedMix is what the pool has served of late. It is zero if nothing was recorded.
func (a *app) recordedMix(ctx context.Context, history time.Duration) (workload.Mix, error) {
	thread, err := a.openStore(ctx)
	if err != nil {
		return workload.Mix{}, err
	}
	defer thread.Close()
	record, err := thread.Shape(ctx, a.poolName(), time.Now().Add(-history).Truncate(time.Minute), time.Now().Add(time.Hour))
	return record.Mix(), err
}
