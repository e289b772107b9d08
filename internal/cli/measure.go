package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"muster/internal/base/invalid"
	"muster/internal/record/change"
	"muster/internal/record/store"
	"muster/internal/replica/fleet/child"
	"muster/internal/serve"
	"muster/internal/serve/api"
	"muster/internal/step/measure"
)

func newMeasureCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "measure (--url URL | --replica NAME | -- COMMAND) --target LIMITS",
		Short: "Find the rate at which one replica meets a latency target",
		Long: `Loads one replica with open-loop Poisson traffic, and finds the rate at which
99% of requests meet every limit of the target. The result goes in the thread,
where size, serve and drill read it.

With sessions, it says how many one replica carries at once. With --vary, or with
--versus between several commands, it measures each and ranks them.`,
		Example: `  muster measure --target ttft=2s,tpot=80ms -- llama-server -m model.gguf --port {port}
  muster measure --url http://gpu1:8000 --target ttft=1s --trace requests.jsonl --confirm
  muster measure --replica r2 --history 7d
  muster measure --workload agent --target ttft=20s,tpot=100ms -- vllm serve MODEL --port {port}
  muster measure --vary max-num-seqs=64,256 --target ttft=2s -- vllm serve MODEL --port {port}
  muster measure compare`,
		Args: onlyCommandTail,
	}
	url := cmd.Flags().String("url", "", "`URL` of a running replica that has no other traffic")
	member := cmd.Flags().String("replica", "", "`name` of a running pool's member to drain, measure and return")
	flags := addMeasureFlags(cmd)
	cmd.Flags().Var(positiveTime{&flags.history}, "history", "draw the traffic from what the pool served in the last `time`, such as 7d")
	vary := cmd.Flags().StringArray("vary", nil, "rank the command at each value in a `list` for one of its flags, such as max-num-seqs=64,256 (repeatable)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		var report *measure.Report
		var err error
		command := commandTail(cmd, args)
		flags.needsRecord = flags.history > 0
		switch ranks := len(*vary) > 0 || slices.Contains(command, versus); {
		case flags.needsRecord && flags.given():
			err = invalid.Errorf("--history gives the traffic; leave out --trace, --workload, --embeddings and the flags for lengths")
		case ranks && (*url != "" || *member != ""):
			err = invalid.Errorf("measure starts each command that it ranks; leave out --url and --replica")
		case ranks:
			return app.rankCommands(cmd, flags, command, *vary)
		case *url != "" && command != nil, *member != "" && (*url != "" || command != nil):
			err = invalid.Errorf("measure loads one replica; give only one of --url, --replica and a command after --")
		case *member != "":
			report, err = app.measureMember(cmd, flags, *member)
		default:
			report, err = app.measureAlone(cmd, flags, *url, command)
		}
		if report == nil {
			return err
		}
		show := func(w io.Writer) { app.showMeasurement(w, &report.Measurement) }
		return errors.Join(err, flags.saveSamples(report), app.print(report.Brief(), show))
	}
	cmd.AddCommand(newCompareCommand(app), newShowMeasurementCommand(app))
	return cmd
}

// measureAlone measures a URL or a command, or else the one that muster.yaml has.
func (a *app) measureAlone(cmd *cobra.Command, flags *measureFlags, url string, command []string) (*measure.Report, error) {
	pool, err := a.followFile(cmd)
	if err != nil {
		return nil, err
	}
	if url == "" && command == nil {
		command = pool.Command
	}
	if url == "" && len(command) == 0 {
		return nil, invalid.Errorf("there is nothing to measure; give --url %s, --replica NAME for a running pool's member, "+
			"or a command after --, as in: -- llama-server -m model.gguf --port {port}", cmp.Or(append(pool.Replica, "URL")...))
	}
	job, err := flags.job(cmd.Context(), a, url, command)
	if err != nil {
		return nil, err
	}
	if url == "" {
		if job.GPUs.Devices, err = a.idleGPUs(cmd.Context(), job.GPUs); err != nil {
			return nil, err
		}
	}
	return a.runMeasurement(cmd.Context(), job)
}

// idleGPUs leaves out the devices of a running server's replicas, whose memory a trial would take.
func (a *app) idleGPUs(ctx context.Context, gpus child.GPUs) ([]string, error) {
	status, _ := a.liveStatus(ctx, "")
	idle := slices.DeleteFunc(slices.Clone(gpus.Devices), func(device string) bool {
		return slices.ContainsFunc(status.Replicas, func(r api.Replica) bool { return slices.Contains(r.GPUs, device) })
	})
	if len(idle) < len(gpus.Devices) && len(idle) < max(gpus.PerReplica, 1) {
		return nil, invalid.Errorf("the serving replicas leave too few of the GPUs %s for another engine; give --gpus that are idle, or measure one of them with --replica NAME",
			strings.Join(gpus.Devices, ","))
	}
	return idle, nil
}

func (a *app) runMeasurement(ctx context.Context, job measure.Job) (*measure.Report, error) {
	thread, err := a.openStore(ctx)
	if err != nil {
		return nil, err
	}
	defer thread.Close()
	job.Store = thread
	report, err := measure.Run(ctx, job)
	if report != nil {
		a.noteLook(ctx, thread, report.Entry)
	}
	return report, err
}

// noteLook marks a measurement as made beside the serving pool, if there is one.
func (a *app) noteLook(ctx context.Context, thread *store.Store, entry int64) {
	if _, serves := a.liveStatus(ctx, a.poolName()); serves && entry != 0 {
		_ = serve.NoteLook(ctx, thread, a.poolName(), entry) // If this fails, the server soon marks it.
	}
}

// measureMember has the running server drain one of its replicas, measure it and
// return it. Ctrl-C stops the measurement, and the replica still returns.
func (a *app) measureMember(cmd *cobra.Command, flags *measureFlags, name string) (*measure.Report, error) {
	if pool := a.pool; a.admin == "" {
		if _, err := a.followFile(cmd); err != nil {
			return nil, err
		}
		a.pool = pool // the server knows which pool has the replica
	}
	options, err := flags.options(cmd.Context(), a)
	if err != nil {
		return nil, err
	}
	if options.Mix.Bodies {
		a.warn("the server is sent the trace's estimated lengths, not its text; to send the real bodies, drain %s and use --url", name)
	}
	view, err := a.makeChange(cmd.Context(), change.Request{Action: change.Measure, Replica: name, Options: store.Encode(options)}, following{abortOnInterrupt: true})
	if err != nil {
		return nil, err
	}
	for _, warning := range view.Warnings {
		a.warn("%s", warning)
	}
	var report *measure.Report
	if view.Result != nil {
		err = json.Unmarshal(view.Result, &report)
	}
	return report, errors.Join(view.Err(), err)
}
