package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"muster/internal/base/pause"
	"muster/internal/base/unit"
	"muster/internal/record/change"
	"muster/internal/serve"
	"muster/internal/serve/api"
)

func newStopCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:   "stop",
		Short: "Stop the server as SIGTERM does, and wait until it has",
		Long: `Has the server finish its open requests, stop its replicas unless keep-replicas
is on, and end. It returns when every process of the server has.`,
		Args: namedArgs(),
		RunE: func(cmd *cobra.Command, _ []string) error { return app.stop(cmd.Context()) },
	}
}

func (a *app) stop(ctx context.Context) error {
	client, req, err := a.prepare(change.Request{Action: change.Stop})
	if err != nil {
		return err
	}
	began := time.Now()
	before, err := client.Status(ctx, "")
	if err == nil {
		_, err = client.Begin(a.hurry, req)
	}
	if err != nil {
		return err
	}
	a.progress("waiting for process %d to finish its requests", before.PID)
	for a.stillRuns(ctx, client, before) {
		if !pause.For(ctx, 100*time.Millisecond) {
			return errors.New("stopped waiting, but muster goes on stopping")
		}
	}
	result := struct {
		PID  int          `json:"pid"`
		Took unit.Seconds `json:"took_s"`
	}{before.PID, unit.Since(began)}
	return a.print(result, func(w io.Writer) { fmt.Fprintf(w, "Stopped muster in %s.\n", result.Took) })
}

// stillRuns is not misled by a server that a supervisor has started in its place.
func (a *app) stillRuns(ctx context.Context, client *api.Client, before api.Status) bool {
	now, err := client.Status(ctx, "")
	if a.admin != "" {
		return err == nil && now.Started.Equal(before.Started) || err != nil && !errors.Is(err, syscall.ECONNREFUSED) && !isRefusal(err)
	}
	return serve.IsServed(a.dir) && (err != nil || now.Started.Equal(before.Started) || len(now.Earlier) > 0)
}

// isRefusal reports an answer in the server's place, such as a proxy's.
func isRefusal(err error) bool {
	_, refused := errors.AsType[*api.Error](err)
	return refused
}
