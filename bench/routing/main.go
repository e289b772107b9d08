// Command routing compares ways to route, in virtual time, by the highest rate
// that simulated replicas carry inside a target. It runs the product's own
// scheduler on four public traces.
//
//	go run ./bench/routing [-seeds 3] [-only standard,bursts] TRACES_FOLDER
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
)

func main() {
	if err := run(os.Args[1:], os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "routing:", err)
		os.Exit(2)
	}
}

// table is one part of the report.
type table struct {
	name  string
	write func(report)
}

func run(args []string, out io.Writer) error {
	tables := []table{{"bursts", report.bursts}, {"waits", report.waits}}
	for _, c := range cases {
		tables = append(tables, table{c.name, func(r report) { r.rates(c) }})
	}
	var names []string
	for _, t := range tables {
		names = append(names, t.name)
	}

	flags := flag.NewFlagSet("routing", flag.ExitOnError)
	seeds := flags.Uint64("seeds", 3, "how many seeds to average over")
	only := flags.String("only", strings.Join(names, ","), "the tables to make")
	if err := flags.Parse(args); err != nil {
		return err
	}
	if flags.NArg() != 1 || *seeds == 0 {
		return errors.New("give at least one seed and the folder of traces: routing [-seeds N] [-only NAMES] TRACES_FOLDER")
	}
	wanted := strings.Split(*only, ",")
	for _, name := range wanted {
		if !slices.Contains(names, name) {
			return fmt.Errorf("there is no table %q; choose from %s", name, strings.Join(names, ", "))
		}
	}
	traces, err := readTraces(flags.Arg(0))
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "All figures are simulated. Rates are means over %d seeds, ± half their range.\n", *seeds)
	for _, name := range wanted {
		tables[slices.Index(names, name)].write(report{out: out, traces: traces, seeds: *seeds})
	}
	return nil
}
