package cli

import (
	"cmp"
	"context"
	"errors"
	"io"

	"github.com/spf13/cobra"

	"muster/internal/config"
	"muster/internal/measure"
)

func newMeasureCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "measure (--url URL | --replica NAME | -- COMMAND) --target LIMITS",
		Short: "Find the rate at which one replica meets a latency target",
		Long: `Loads one replica with open-loop Poisson traffic, and finds the rate at which
99% of requests meet every limit of the target. The result goes in the thread,
where size, serve and drill read it.`,
		Example: `  muster measure --target ttft=2s,tpot=80ms -- llama-server -m model.gguf --port {port}
  muster measure --url http://gpu1:8000 --target ttft=1s --trace requests.jsonl --confirm
  muster measure compare`,
		Args: onlyCommandTail,
	}
	url := cmd.Flags().String("url", "", "`URL` of a running replica that has no other traffic")
	flags := addMeasureFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		report, err := app.measureAlone(cmd, flags, *url, commandTail(cmd, args))
		if report == nil {
			return err
		}
		show := func(w io.Writer) { app.showMeasurement(w, &report.Measurement) }
		return errors.Join(err, flags.saveSamples(report), app.print(report.Measurement, show))
	}
	cmd.AddCommand(newCompareCommand(app), newShowMeasurementCommand(app))
	return cmd
}

// measureAlone measures a URL or a command, or else the one that muster.yaml has.
func (a *app) measureAlone(cmd *cobra.Command, flags *measureFlags, url string, command []string) (*measure.Report, error) {
	if url != "" && command != nil {
		return nil, config.Invalid("measure loads one replica; give --url or a command after --, not both")
	}
	pool, err := a.followFile(cmd)
	if err != nil {
		return nil, err
	}
	if url == "" && command == nil {
		command = pool.Command
	}
	if url == "" && len(command) == 0 {
		return nil, config.Invalid("there is nothing to measure; give --url %s, --replica NAME for a running pool's member, "+
			"or a command after --, as in: -- llama-server -m model.gguf --port {port}", cmp.Or(append(pool.Replica, "URL")...))
	}
	job, err := flags.job(a, url, command)
	if err != nil {
		return nil, err
	}
	return a.runMeasurement(cmd.Context(), job)
}

func (a *app) runMeasurement(ctx context.Context, job measure.Job) (*measure.Report, error) {
	thread, err := a.openStore(ctx)
	if err != nil {
		return nil, err
	}
	defer thread.Close()
	job.Store = thread
	return measure.Run(ctx, job)
}
