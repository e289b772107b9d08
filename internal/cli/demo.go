package cli

import (
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"muster/internal/serve"
)

// demoDefaults describe a small pool whose requests are short, so that a 20 s
// search sees hundreds of them. Each lapses if it, or one of its rivals, is given.
var demoDefaults = []struct {
	flag, value string
	rivals      []string
}{
	{"target", "ttft=250ms,tpot=40ms", nil},
	{"budget", "20s", nil},
	{"peak", "40/s", []string{"demand", "history", "peak-concurrent"}},
	{"input-tokens", "256", []string{"trace", "lengths"}},
	{"output-tokens", "32", []string{"trace", "lengths", "embeddings"}},
}

var demoListedFlags = []string{"once", "listen", "admin"}

func newDemoCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Run the five steps on simulated replicas, then keep serving",
		Long: `Runs the five steps on simulated replicas, in about a minute, and keeps serving.
It needs no GPU and no model. It is muster up with muster sim for its engine,
and takes up's flags too.`,
		Args: namedArgs(),
	}
	flags := addUpFlags(app, cmd)
	cmd.Flags().VisitAll(func(f *pflag.Flag) { f.Hidden = !slices.Contains(demoListedFlags, f.Name) })
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		self, err := os.Executable()
		if err != nil {
			return fmt.Errorf("find muster's own binary, to start the simulated replicas: %w", err)
		}
		set := cmd.Flags()
		for _, d := range demoDefaults {
			if !set.Changed(d.flag) && !slices.ContainsFunc(d.rivals, set.Changed) {
				if err := set.Set(d.flag, d.value); err != nil {
					return err
				}
			}
		}
		if !serve.TakesOver() {
			fmt.Fprint(app.narration(), "The replicas are simulated: each paces made-up text as an 8B model on one H100 would, with 8 slots.\n\n")
		}
		return app.up(cmd, flags, []string{self, "sim", "--port", "{port}", "--slots", "8"})
	}
	return cmd
}
