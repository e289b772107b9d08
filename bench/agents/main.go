// Command agents compares ways to route coding agents, in virtual time, by the
// turns a second that simulated replicas answer inside a target. It runs the
// product's own scheduler on a trace of sessions, in a closed loop.
//
//	go run ./bench/agents [-seeds 3] [-only standard,outages] SESSIONS
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"muster/internal/traffic/workload"
)

func main() {
	if err := run(os.Args[1:], os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "agents:", err)
		os.Exit(2)
	}
}

func run(args []string, out io.Writer) error {
	var names []string
	for _, c := range cases {
		names = append(names, c.name)
	}
	flags := flag.NewFlagSet("agents", flag.ExitOnError)
	seeds := flags.Uint64("seeds", 3, "how many seeds to average over")
	only := flags.String("only", strings.Join(names, ","), "the tables to make")
	tuning := flags.Bool("tuning", false, "play the half of the sessions that is for tuning, and not the half that is reported")
	alone := flags.Bool("alone", false, "leave out the other routers")
	if err := flags.Parse(args); err != nil {
		return err
	}
	if flags.NArg() != 1 || *seeds == 0 {
		return errors.New("give at least one seed and the trace of sessions: agents [-seeds N] [-only NAMES] SESSIONS")
	}
	wanted := strings.Split(*only, ",")
	for _, name := range wanted {
		if !slices.Contains(names, name) {
			return fmt.Errorf("there is no table %q; choose from %s", name, strings.Join(names, ", "))
		}
	}
	trace, err := workload.ReadSessions(flags.Arg(0))
	if err != nil {
		return err
	}
	r := report{out: out, sessions: half(trace.Sessions, *tuning), seeds: *seeds, alone: *alone}
	fmt.Fprintf(out, "All figures are simulated, on %d of %d sessions. Rates are means over %d seeds, ± half their range; waits are the worst seed's.\n",
		len(r.sessions), len(trace.Sessions), *seeds)
	for _, name := range wanted {
		if err := r.table(cases[slices.Index(names, name)]); err != nil {
			return err
		}
	}
	return nil
}

// half takes every other session: the first, third and so on are for tuning.
func half(sessions []workload.Session, tuning bool) (kept []workload.Session) {
	for i, s := range sessions {
		if (i%2 == 0) == tuning {
			kept = append(kept, s)
		}
	}
	return kept
}
