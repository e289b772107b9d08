package cli

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"muster/internal/base/invalid"
	"muster/internal/record/change"
	"muster/internal/record/store"
	"muster/internal/step/drill"
)

func newDrillCommand(app *app) *cobra.Command {
	var (
		options drill.Options
		yes     bool
		junit   string
	)
	cmd := &cobra.Command{
		Use:   "drill [flags] [SCENARIO ...]",
		Short: "Inject faults into the live pool under load, and give a verdict",
		Long: `Top the pool's traffic up to its sized peak, inject one fault at a time, and
judge the pool by what the drill's own clients saw. With no scenario named, all run:
` + drill.Options{}.Steps() + `

It asks first, refuses a pool that is already degraded, stops if real traffic
suffers, and undoes its fault however it ends. It exits with 0 only if no
scenario failed or showed too little, and all that were named passed (with none
named, most).`,
		Example:   "  muster drill kill deploy\n  muster drill --yes --junit drill.xml --max-gap 8s",
		ValidArgs: drill.AllNames(),
		Args:      cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			options.Scenarios = args
			if err := options.Check(); err != nil {
				return err
			}
			if !yes {
				if err := app.confirmDrill(cmd.Context(), options); err != nil {
					return err
				}
			}
			return app.drill(cmd.Context(), options, junit)
		},
	}
	flags, limits := cmd.Flags(), &options.Limits
	flags.SortFlags = false
	flags.BoolVarP(&yes, "yes", "y", false, "do not ask first")
	flags.StringVar(&junit, "junit", "", "also write the result to this `file`, as JUnit XML")
	flags.Var(&options.Rate, "rate", "`rate` to top traffic up to (default: the sized peak, else a few streams on each replica)")
	flags.Var(&options.Phase, "phase", "least `time` before, under and after each fault (default: four requests' length, from 5s to 2m)")
	flags.IntVar(&limits.MaxFailed, "max-failed", 0, "`number` of requests that may fail or be refused in a scenario")
	flags.Var(&limits.MaxGap, "max-gap", "longest `time` that a stream may pause (default: 10s more than the detection's)")
	flags.Var(&limits.MaxDetection, "max-detection", "longest `time` to notice a fault (default: 30s, or four stall timeouts)")
	flags.Var(&limits.MaxRecovery, "max-recovery", "longest `time` to return to full strength (default: the start timeout for each replica)")
	flags.Func("min-attainment", "`percent` of requests that must meet the target (default 90%)", func(text string) error {
		percent, err := strconv.ParseFloat(strings.TrimSuffix(text, "%"), 64)
		if err != nil || percent <= 1 && !strings.HasSuffix(text, "%") {
			return errors.New("give a percentage, such as 95%")
		}
		limits.MinAttainment = percent / 100
		return nil
	})
	flags.BoolVar(&limits.RequireContinuation, "require-continuation", false, "count as failed the streams that end with an error because the engine cannot continue them")
	return cmd
}

// confirmDrill says what the drill will do, and asks.
func (a *app) confirmDrill(ctx context.Context, options drill.Options) error {
	if _, err := a.client(); err != nil {
		return err
	}
	load := "its sized peak (with no sizing, a few streams on each replica)"
	if options.Rate > 0 {
		load = options.Rate.String()
	}
	a.progress("This drill loads the live pool up to %s, and will:%s", load, options.Steps())
	a.progress("Real requests meet the same faults. It stops if they suffer; Ctrl-C stops it too.")
	if !isTerminal(a.stdin) {
		return invalid.Errorf("a drill asks before it begins, and there is no terminal to ask on; pass --yes")
	}
	fmt.Fprint(a.stderr, "Begin? [y/N] ")
	answer := make(chan string, 1)
	// A read of the terminal cannot be interrupted; this one ends with the process.
	go func() {
		line, _ := bufio.NewReader(a.stdin).ReadString('\n') // no answer is a no
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case line := <-answer:
		if line == "y" || line == "yes" {
			return nil
		}
	case <-ctx.Done():
	}
	return errors.New("the drill was not begun")
}

func (a *app) drill(ctx context.Context, options drill.Options, junit string) error {
	// A path that cannot be written must not cost a whole drill, and an earlier
	// drill's result must not be taken for that of one which is refused.
	if junit != "" {
		if err := os.WriteFile(junit, nil, 0o644); err != nil {
			return invalid.Errorf("--junit: %w", err)
		}
	}
	var report *drill.Report
	err := a.change(ctx, change.Request{Action: change.Drill, Options: store.Encode(options)}, following{
		abortOnInterrupt: true,
		ended:            func(view change.View) { _ = json.Unmarshal(view.Result, &report) }, // a refusal has no report
		show: func(w io.Writer, _ change.View) {
			if report != nil {
				a.showDrill(w, report)
			}
		},
	})
	if junit == "" || report == nil {
		return err
	}
	var text strings.Builder
	return errors.Join(err, report.WriteJUnit(&text), os.WriteFile(junit, []byte(text.String()), 0o644))
}
