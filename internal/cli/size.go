package cli

import (
	"context"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"muster/internal/base/secret"
	"muster/internal/config"
	"muster/internal/record/store"
	"muster/internal/serve"
	"muster/internal/serve/api"
	"muster/internal/step/measure"
	"muster/internal/step/size"
)

func newSizeCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "size (--peak RATE | --demand FILE | --history TIME | --peak-sessions N | --peak-concurrent N)",
		Short: "Work out how many replicas the peak needs",
		Long: `size divides the peak by what one replica carries, rounds up and adds the
spare. It uses the latest measurement of what the pool runs, unless
--per-replica gives the rate. It changes no serving pool: muster reload applies it.

Given a trace, it checks the sum by replaying it on simulated replicas. Given a
day of demand or more, it says whether autoscaling would pay.

Given another target or workload than was measured, it answers from the
measurement's model. Such a what-if is simulated, and is never recorded.`,
		Example: `  muster size --peak 120/min --per-replica 40/min
  muster size --demand access.log.gz --window 5m --zones 3 --growth 20% --cost 2.50
  muster size --history 7d
  muster size --peak-sessions 40
  muster size --peak 120/min --target ttft=1s,tpot=50ms`,
		Args: namedArgs(),
	}
	cmd.Flags().SortFlags = false
	options := sizeFlags(cmd)
	cmd.Flags().IntVar(&options.Concurrency, "concurrency", 0, "`number` of requests that one replica holds, for --peak-concurrent (default: as measured)")
	cmd.Flags().Int64Var(&options.MeasurementEntry, "measurement", 0, "`id` of the measurement's entry (default: the latest of what the pool runs)")
	cmd.Flags().BoolVar(&options.DryRun, "dry-run", false, "show the sum, and leave the thread as it is")
	whatIf := addWhatIfFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		// Only a flag asks what if. The target and the workload in muster.yaml are for measuring.
		whatIf.bySessions = options.PeakSessions > 0
		if options.Target, err = whatIf.parseTarget(); err != nil {
			return err
		}
		if options.Traffic, err = whatIf.traffic(cmd.Context(), app); err != nil {
			return err
		}
		pool, err := app.followFile(cmd)
		if err != nil {
			return err
		}
		options.Policy = pool.Policy
		app.signSizing(options)
		if err := options.Prepare(cmd.Context()); err != nil {
			return err
		}
		thread, err := app.openStore(cmd.Context())
		if err != nil {
			return err
		}
		defer thread.Close()
		runs, serves := app.subject(cmd.Context(), pool)
		if err := app.preferOwnMeasurement(cmd.Context(), thread, runs, options); err != nil {
			return err
		}
		sizing, err := size.Size(cmd.Context(), thread, *options)
		if err != nil {
			return err
		}
		if serves && sizing.Entry != 0 {
			_ = serve.NoteLook(cmd.Context(), thread, app.poolName(), sizing.Entry) // If this fails, the server soon marks it.
			defer app.progress("The serving pool is unchanged; `muster reload` applies a sizing, and `muster scale %d` sets this count.", sizing.Replicas)
		}
		defer app.warnOfSizing(sizing)
		return app.print(sizing, func(w io.Writer) { app.writeSizing(w, sizing) })
	}
	return cmd
}

// liveStatus is the running server's status, if one answers.
func (a *app) liveStatus(ctx context.Context, pool string) (status api.Status, answered bool) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	status, err := a.status(ctx, pool)
	return status, err == nil
}

// subject is what the pool runs: by its server if one answers, and otherwise by the file.
func (a *app) subject(ctx context.Context, pool *config.Pool) (runs measure.Running, serves bool) {
	runs.Command = secret.MaskCommand(pool.Command)
	status, serves := a.liveStatus(ctx, pool.Name)
	if !serves || len(status.Pools) != 1 {
		return runs, false
	}
	for _, r := range status.Replicas {
		if version := status.Pools[0].Version; r.Owned && version != nil {
			runs.Command, runs.Version = version.Command, version.ID
		}
		if r.Identity.Kind != "" && !r.Canary && r.Drift == nil {
			runs.Engine = r.Identity
		}
	}
	return runs, true
}

// preferOwnMeasurement keeps a trial of something else from sizing the pool unasked.
func (a *app) preferOwnMeasurement(ctx context.Context, thread *store.Store, runs measure.Running, o *size.Options) error {
	if o.MeasurementEntry != 0 || (o.PerReplica > 0 || o.Concurrency > 0) && !o.UseReplay {
		return nil
	}
	const lookBack = 100
	recent, err := measure.Recent(ctx, thread, o.Pool, lookBack)
	switch own := slices.IndexFunc(recent, func(m *measure.Measurement) bool { return m.Match(runs) >= measure.Unknown }); {
	case own > 0:
		o.Measurement = recent[own]
		a.warn("measurement #%d is not of what the pool runs, so #%d is used; --measurement %[1]d sizes by the newer one", recent[0].Entry, recent[own].Entry)
	case own < 0 && len(recent) > 0:
		a.warn("measurement #%d is not of what the pool runs, so this sizing counts only for what it measured", recent[0].Entry)
	}
	return err
}

// sizeFlags adds the flags that `size` and `up` share. Call signSizing once
// they are parsed.
func sizeFlags(cmd *cobra.Command) *size.Options {
	o, flags := &size.Options{}, cmd.Flags()
	flags.Var(optionalRate{&o.Peak}, "peak", "peak `rate` to size for, such as 120/min")
	flags.StringVar(&o.DemandFile, "demand", "", "`file` of request times or rates: a trace, an access log, CSV, or a Prometheus reply")
	flags.Var(positiveTime{&o.History}, "history", "size from muster's own record of the last `time`, such as 7d")
	flags.IntVar(&o.PeakSessions, "peak-sessions", 0, "peak `number` of open sessions to size for, such as agents at work")
	flags.IntVar(&o.PeakConcurrent, "peak-concurrent", 0, "peak `number` of requests in flight to size for")
	flags.Var(positiveTime{&o.Window}, "window", "`time` over which the peak is averaged (default 60s)")
	flags.Var(optionalRate{&o.PerReplica}, "per-replica", "`rate` that one replica carries (default: as measured)")
	flags.IntVar(&o.Spare, "spare", 1, "`number` of replicas that the pool can lose at its peak")
	flags.IntVar(&o.Zones, "zones", 0, "`number` of equal zones, one of which may be lost")
	flags.Var(shareFlag{&o.Growth, false}, "growth", "`share` by which demand is expected to grow, such as 20%")
	flags.Var(shareFlag{&o.Availability, true}, "availability", "`share` of time that one replica is up, such as 99%; shows the chance of having enough")
	flags.Var(shareFlag{&o.MinChance, true}, "min-chance", "add spares until enough replicas are up this `share` of the time, such as 99.9%")
	flags.Float64Var(&o.Cost, "cost", 0, "`price` of one replica for an hour; shows the monthly bill")
	flags.BoolVar(&o.UseReplay, "use-replay", false, "size by the replayed count, not the plain sum")
	flags.BoolVar(&o.NoReplay, "no-replay", false, "do not check the sum by replay")
	flags.Var(positiveTime{&o.StartUp}, "start-up-time", "`time` that a replica takes to start, for the autoscaling verdict (default: as measured, else 5m)")
	flags.Var(positiveTime{&o.Drain}, "drain-time", "`time` that a drain takes, for the autoscaling verdict (default: the longest generation, at least 1m)")
	o.Read = readFlags(cmd)
	demandFlags(cmd, o.Read)
	return o
}

// signSizing fills in which pool is sized, by whom and why.
func (a *app) signSizing(o *size.Options) {
	o.Pool, o.Actor, o.Why = a.poolName(), a.actor(), a.why
	o.Progress = func(text string) { a.progress("%s", text) }
}
