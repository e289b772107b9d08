package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"muster/internal/base/invalid"
	"muster/internal/base/printable"
	"muster/internal/base/unit"
	"muster/internal/config"
	"muster/internal/replica/fleet"
	"muster/internal/serve"
	"muster/internal/serve/api"
	"muster/internal/serve/procedure"
	"muster/internal/step/drill"
	"muster/internal/step/drill/check"
	"muster/internal/step/measure"
	"muster/internal/step/size"
	"muster/internal/traffic/workload"
)

func newUpCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "up --peak RATE --target LIMITS -- COMMAND",
		Short: "Measure, size, route, drain and drill an engine, then keep serving",
		Long: `Runs the five steps in order and keeps serving. It takes the flags of measure,
size and serve. Its drill kills one replica and rolls a deploy, without asking.`,
		Example: `  muster up --peak 120/min --target ttft=2s,tpot=80ms -- llama-server -m model.gguf --port {port}
  muster up --peak-sessions 40 --target ttft=20s,tpot=100ms -- vllm serve MODEL --port {port}
  muster up --demand access.log --target ttft=1s --gpus 0,1,2,3 -- vllm serve MODEL --port {port}`,
		Args: onlyCommandTail,
	}
	flags := addUpFlags(app, cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error { return app.up(cmd, flags, commandTail(cmd, args)) }
	return cmd
}

// upFlags are those of measure, size and serve together.
type upFlags struct {
	once    bool
	url     string
	measure *measureFlags
	size    *size.Options
	resolve func(command []string) (*config.Config, error)
}

func addUpFlags(app *app, cmd *cobra.Command) *upFlags {
	f := &upFlags{}
	cmd.Flags().BoolVar(&f.once, "once", false, "exit after the drill, with 1 if it failed")
	cmd.Flags().StringVar(&f.url, "url", "", "`URL` of a running replica to measure (default: the command, or the first --replica)")
	cmd.Flags().StringVar(&app.checklist, "checklist", "", "`file` that muster checklist wrote: run it, and show its figures beside yours")
	f.measure, f.size = addMeasureFlags(cmd), sizeFlags(cmd)
	f.resolve = app.serveFlags(cmd)
	return f
}

func (a *app) up(cmd *cobra.Command, flags *upFlags, command []string) error {
	if flags.url != "" && command == nil && !cmd.Flags().Changed("replica") {
		if err := cmd.Flags().Set("replica", flags.url); err != nil {
			return invalid.Errorf("%w", err)
		}
	}
	resolve := func() (*config.Config, error) { return flags.resolve(command) }
	if serve.TakesOver() { // The first process has taken the steps.
		return a.withServer(cmd.Context(), resolve, nil)
	}
	job, err := a.upJob(cmd, flags, resolve)
	if err != nil {
		return err
	}
	return a.withServer(cmd.Context(), resolve, func(ctx context.Context, s *serve.Server) error {
		audience := &upAudience{app: a, flags: flags.measure, w: a.narration()}
		result, err := procedure.Run(ctx, s, job, audience)
		if result.Measurement != nil {
			result.Measurement = result.Measurement.Brief()
			err = errors.Join(err, a.print(result, func(w io.Writer) { a.showBeside(w, result) }))
		}
		switch {
		case flags.once && result.Drill != nil:
			fmt.Fprintln(audience.w, "\n`muster log` shows the thread, and `muster export DIR` writes it as HTML.")
			return err
		case errors.Is(err, procedure.ErrNotProved) && !flags.once:
			a.warn("%v. It goes on serving, except from a replica that keeps state.", err)
		case err != nil:
			return err
		}
		a.invite(s)
		return s.Wait(ctx)
	})
}

func (a *app) upJob(cmd *cobra.Command, flags *upFlags, resolve func() (*config.Config, error)) (job procedure.Job, err error) {
	cfg, err := resolve()
	if err != nil {
		return job, err
	}
	if err := cfg.CheckServable(); err != nil {
		return job, err
	}
	pool, err := cfg.Pool(a.pool)
	if err != nil {
		return job, err
	}
	a.pool = pool.Name
	if err := pool.FillFlags(cmd.Flags()); err != nil {
		return job, err
	}
	url := flags.url
	if err := serve.CheckResizable(*pool); err != nil {
		return job, err
	}
	if len(pool.Command) > 0 {
		err = fleet.CheckCommand(pool.Command)
	} else {
		url = cmp.Or(append(append([]string{url}, pool.Replica...), pool.DNS)...)
	}
	if err != nil {
		return job, err
	}
	job = procedure.Job{
		Pool: pool.Name, Original: cfg.Original, CountChosen: pool.Given("replicas") || pool.Given("gpus"),
		By: a.asker(),
	}
	traffic := flags.measure
	if traffic.bySessions = flags.size.PeakSessions > 0; !traffic.given() {
		if traffic.history = flags.size.History; traffic.bySessions {
			traffic.builtIn = workload.AgentName
		}
	}
	job.Measure, err = traffic.job(cmd.Context(), a, url, pool.Command)
	if err == nil && traffic.bySessions && !job.Measure.Traffic().OfSessions() {
		err = invalid.Errorf("--peak-sessions needs a workload of sessions; give --trace with a file of them, or no workload for the built-in one")
	}
	flags.size.Policy = pool.Policy
	a.signSizing(flags.size)
	job.Size = *flags.size
	return job, err
}

// narration is where findings go: standard output, unless that is kept for JSON.
func (a *app) narration() io.Writer {
	if a.json {
		return a.stderr
	}
	return a.stdout
}

// upAudience shows each step on the terminal.
type upAudience struct {
	*app
	flags *measureFlags
	w     io.Writer
}

func (u *upAudience) Begin(step procedure.Step) {
	if step != procedure.Measure {
		fmt.Fprintln(u.w)
	}
	fmt.Fprintln(u.w, u.colors.bold(fmt.Sprintf("%d/%d %s", step, procedure.Drill, step)))
}

func (u *upAudience) Measured(report *measure.Report) {
	u.showFindings(u.w, &report.Measurement)
	if err := u.flags.saveSamples(report); err != nil {
		u.warn("%v", err)
	}
}

func (u *upAudience) Sized(sizing *size.Sizing) {
	u.writeSizing(u.w, sizing)
	u.warnOfSizing(sizing)
}

func (u *upAudience) Routed(status api.Status) {
	p := status.Pools[0]
	fmt.Fprintf(u.w, "%s serves %s from %s, routed by %s.\n", status.ListenURL, printable.Line(p.Model), unit.Count(p.Serving, "replica"), p.Policy)
	switch c := p.Continuation; {
	case c == nil:
	case c.Chat:
		fmt.Fprintf(u.w, "A cut answer is continued on another replica: the probe showed that it fits%s.\n", c.Caveat())
		for _, kind := range p.Kinds {
			if kind.Lost {
				fmt.Fprintf(u.w, "One with %s ends with an error event: %s.\n", kind.Kind, printable.Line(kind.Reason))
			}
		}
	default:
		fmt.Fprintf(u.w, "A cut answer ends with an error event: %s.\n", printable.Line(c.Reason))
	}
}

func (u *upAudience) Checked(report *check.Report) { u.showCheck(u.w, report, false) }

func (u *upAudience) Drains(timeout unit.Seconds, reason string) {
	fmt.Fprintf(u.w, "Every removal waits up to %v for requests in flight: %s.\n", timeout, reason)
}

func (u *upAudience) Drilled(report *drill.Report) { u.showDrill(u.w, report) }
