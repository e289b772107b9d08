package cli

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"muster/internal/base/printable"
	"muster/internal/config"
	"muster/internal/serve"
)

func newServeCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve (--replica URL ... | --dns URL | --deployment NAME | [--replicas N] -- COMMAND)",
		Short: "Route one address over a pool of replicas",
		Long: `Serves one address over replicas that are already running, or over child
processes that muster starts, watches and restarts. What no flag or key sets
comes from the latest measurement and sizing.

SIGTERM or Ctrl-C finishes the open requests, then stops the children. SIGHUP
reloads muster.yaml. muster restart replaces muster itself with no gap.`,
		Example: `  muster serve --replicas 3 -- llama-server -m model.gguf --port {port}
  muster serve --replica http://gpu1:8000 --replica http://gpu2:8000 --target ttft=2s`,
		Args: onlyCommandTail,
	}
	resolve := app.serveFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		command := commandTail(cmd, args)
		return app.withServer(cmd.Context(), func() (*config.Config, error) { return resolve(command) }, app.serve)
	}
	return cmd
}

func (a *app) serve(ctx context.Context, s *serve.Server) error {
	if err := s.Start(ctx); err != nil {
		return err
	}
	s.AllowHandover()
	// A stop during the start is a stop like any other.
	if err := s.AwaitReady(ctx); ctx.Err() != nil {
		return s.Wait(ctx)
	} else if err != nil {
		return err
	}
	status := s.Status()
	err := a.print(status, func(w io.Writer) {
		for _, p := range status.Pools {
			if p.Serving == 0 {
				fmt.Fprintf(w, "Pool %s serves nothing yet; `muster status` says why.\n", p.Name)
				continue
			}
			fmt.Fprintf(w, "Pool %s serves %s on %d of %d replicas.\n", p.Name, printable.Line(p.Model), p.Serving, max(p.Desired, p.Serving))
		}
	})
	a.invite(s)
	return errors.Join(err, s.Wait(ctx))
}

// withServer opens a server for use, and closes it in order however use ends.
func (a *app) withServer(ctx context.Context, resolve func() (*config.Config, error), use func(context.Context, *serve.Server) error) error {
	return serve.Run(ctx, a.hurry, serve.Options{
		Settings: resolve, Version: readBuild().Version, By: a.asker(), Warn: func(line string) { a.warn("%s", line) },
	}, use)
}

// invite shows how to try the pool, and where its thread is. Only a terminal
// gets a link that signs in: whoever could read it in a log would be the owner.
func (a *app) invite(s *serve.Server) {
	w := a.narration()
	fmt.Fprintf(w, "\nTry it:\n  %s\n\n", printable.Text(s.CurlLine()))
	if isTerminal(w) {
		fmt.Fprintf(w, "The thread (this link signs in one browser; `muster link` makes another):\n  %s\n", s.SignInLink())
	} else {
		fmt.Fprintf(w, "The thread (`muster link` prints a link that signs in):\n  %s/thread\n", s.AdminURL())
	}
}
