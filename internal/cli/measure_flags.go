package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"muster/internal/base/invalid"
	"muster/internal/base/unit"
	"muster/internal/config"
	"muster/internal/replica/fleet"
	"muster/internal/replica/fleet/child"
	"muster/internal/step/measure"
)

// measureFlags are the flags that `measure` shares with `up`.
type measureFlags struct {
	trafficFlags
	maxRequests int
	confirm     bool
	// needsRecord makes a history with no traffic an error.
	needsRecord          bool
	budget, startTimeout unit.Seconds
	samples, model       string
	key                  *config.KeySource
	tls                  config.ClientTLS
	gpus                 child.GPUs
	ports                fleet.Ports
}

// addMeasureFlags registers them on cmd. Call it before app.serveFlags, and
// app.followFile before reading them.
func addMeasureFlags(cmd *cobra.Command) *measureFlags {
	set := cmd.Flags()
	set.SortFlags = false
	f := &measureFlags{trafficFlags: trafficFlags{set: set}, budget: unit.Seconds(measure.DefaultBudget)}
	set.StringVar(&f.target, "target", "", "latency `limits`, such as ttft=2s,tpot=80ms or e2e=10s (default: the latest measurement's)")
	set.Float64Var(&f.percentile, "percentile", 0, "`percent` of requests that must meet the target (default: the target's, else 99)")
	set.StringVar(&f.trace, "trace", "", "`file` of token counts, sessions or real request bodies to draw the traffic from")
	set.StringVar(&f.builtIn, "workload", "", "`name` of a built-in workload, with no trace: agent is coding agents' sessions")
	set.IntVar(&f.inputTokens, "input-tokens", 0, "`number` of tokens in each prompt, with no trace (default: 512, or what fits)")
	set.IntVar(&f.outputTokens, "output-tokens", 0, "`number` of tokens in each answer, with no trace (default: 128, or what fits)")
	set.Var(&f.lengths, "lengths", "`pairs` of prompt and answer tokens to draw from, such as 512/128,40/300, with no trace")
	set.Var(shareFlag{&f.prefixShare, false}, "prefix-share", "`share` of those prompts' tokens that repeat an earlier prompt's start")
	set.BoolVar(&f.embeddings, "embeddings", false, "measure embeddings, against an e2e target")
	set.Var(&f.budget, "budget", "longest `time` that the search may take, once the engine is ready")
	set.IntVar(&f.maxRequests, "max-requests", 0, "most `requests` that the search may send (default: 20,000 at p99)")
	set.BoolVar(&f.confirm, "confirm", false, "prove the answer with a fresh run of 3,000 requests at p99, outside the budget")
	set.StringVar(&f.samples, "samples", "", "write every request's timings to this CSV `file`")
	set.StringVar(&f.model, "model", "", "`name` of the model, where the engine lists several")
	f.key = engineKeyFlags(cmd)
	set.StringVar(&f.tls.CA, "replica-ca", "", "PEM `file` of the authority that signs https replicas (default: the system's)")
	set.StringVar(&f.tls.Cert, "replica-cert", "", "PEM `file` of a client certificate to show to replicas")
	set.StringVar(&f.tls.Key, "replica-key", "", "PEM `file` of that certificate's private key")
	f.ports = fleet.DefaultPorts
	set.Var(&f.ports, "ports", "`range` of ports on loopback to hand out to replicas")
	set.StringSliceVar(&f.gpus.Devices, "gpus", nil, "`devices` to hand out to replicas, such as 0,1,2,3")
	set.IntVar(&f.gpus.PerReplica, "gpus-per-replica", 1, "`number` of those devices that one replica takes")
	set.Var(&f.startTimeout, "start-timeout", "`time` that a new replica has to become ready (default 15m)")
	f.read = readFlags(cmd)
	return f
}

// job is the measurement of a URL or a command. It lacks only its Store.
func (f *measureFlags) job(ctx context.Context, a *app, url string, command []string) (job measure.Job, err error) {
	job = measure.Job{
		Command: command, Dir: a.dir, GPUs: f.gpus, Ports: f.ports, StartTimeout: f.startTimeout.Duration(),
		Pool: a.poolName(), Actor: a.actor(), Why: a.why,
		Progress: func(line string) { a.progress("%s", line) },
	}
	if url != "" {
		if job.URL, err = fleet.ParseReplicaURL(url); err != nil {
			return job, err
		}
	}
	job.Engine.Model = f.model
	if job.Engine.Key, err = f.key.Read(); err != nil {
		return job, err
	}
	if job.Engine.TLS, err = f.tls.Load(); err != nil {
		return job, err
	}
	job.Options, err = f.options(ctx, a)
	return job, err
}

// options checks the flags, and reads the trace.
func (f *measureFlags) options(ctx context.Context, a *app) (options measure.Options, err error) {
	options = measure.Options{Budget: f.budget, MaxRequests: f.maxRequests, Confirm: f.confirm, Samples: f.samples != ""}
	if f.budget == 0 {
		return options, invalid.Errorf("--budget is zero; give the search some time, such as --budget 5m")
	}
	if options.Target, err = f.parseTarget(); err != nil {
		return options, err
	}
	if err := f.checkSamples(); err != nil {
		return options, err
	}
	traffic, err := f.traffic(ctx, a)
	options.Mix, options.BuiltIn = traffic.Mix, traffic.BuiltIn
	if err == nil && f.needsRecord && traffic.IsZero() {
		err = invalid.Errorf("pool %s has no record of traffic in the last %s; `muster serve` saves it once a minute, so until it has, give --trace or --workload agent",
			a.poolName(), unit.Seconds(f.history))
	}
	return options, err
}

// checkSamples finds out before a long run that its samples cannot be written.
func (f *measureFlags) checkSamples() error {
	if f.samples == "" {
		return nil
	}
	existing, err := os.Stat(f.samples)
	if trace, traceErr := os.Stat(f.trace); err == nil && traceErr == nil && os.SameFile(existing, trace) {
		return invalid.Errorf("--samples would overwrite the trace %s; name another file", f.trace)
	}
	file, openErr := os.OpenFile(f.samples, os.O_WRONLY|os.O_CREATE, 0o644)
	if openErr != nil {
		return invalid.Errorf("cannot write the samples: %w; give --samples a file in a folder that exists", openErr)
	}
	if errors.Is(err, fs.ErrNotExist) {
		defer os.Remove(f.samples)
	}
	return file.Close()
}

// saveSamples writes the file that --samples names, if it names one.
func (f *measureFlags) saveSamples(report *measure.Report) error {
	if f.samples == "" {
		return nil
	}
	if err := os.WriteFile(f.samples, []byte(report.Samples), 0o644); err != nil {
		return fmt.Errorf("write the samples: %w", err)
	}
	return nil
}
