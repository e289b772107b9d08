package cli

import (
	"github.com/spf13/cobra"

	"muster/internal/traffic/workload"
)

// readFlags adds the flags that settle what a trace or demand file leaves open.
// `up` reads both kinds of file, so a second call returns the same options.
func readFlags(cmd *cobra.Command) *workload.ReadOptions {
	o, flags := &workload.ReadOptions{}, cmd.Flags()
	if added := flags.Lookup("time-column"); added != nil {
		return added.Value.(timeColumnFlag).ReadOptions
	}
	flags.Var(timeColumnFlag{o}, "time-column", "`name` or number of the file's column of times")
	flags.StringVar(&o.InputColumn, "input-column", "", "`name` or number of its column of input tokens")
	flags.StringVar(&o.OutputColumn, "output-column", "", "`name` or number of its column of output tokens")
	flags.StringVar(&o.TimeUnit, "time-unit", "", "`unit` of times that are plain numbers: s, ms, us, ns, min, h or excel")
	flags.StringVar(&o.TimeZone, "time-zone", "", "`zone` of times that name none, such as Europe/Berlin or UTC")
	flags.StringVar(&o.DateOrder, "date-order", "", "`order` of dates like 01/02/2024: dmy or mdy")
	flags.StringVar(&o.Decimal, "decimal", "", "`mark` before the decimals in numbers like 1.234: point or comma")
	flags.StringVar(&o.Values, "values", "", "`kind` of rows: requests, per-second, per-minute, per-hour, count (in each step) or counter (a running total)")
	flags.StringVar(&o.Route, "route", "", "`route` of request bodies whose fields do not show it: chat, completions, embeddings, responses or messages")
	flags.BoolVar(&o.SkipBadRows, "skip-bad-rows", false, "leave out rows that cannot be read, and list their lines")
	return o
}

// timeColumnFlag also keeps a command's options where readFlags can find them.
type timeColumnFlag struct{ *workload.ReadOptions }

func (f timeColumnFlag) Set(text string) error {
	f.TimeColumn = text
	return nil
}

func (f timeColumnFlag) String() string { return f.TimeColumn }
func (timeColumnFlag) Type() string     { return "string" }

// demandFlags adds those that only a demand file needs.
func demandFlags(cmd *cobra.Command, o *workload.ReadOptions) {
	flags := cmd.Flags()
	flags.StringArrayVar(&o.ValueColumns, "value-column", nil, "`name` or number of a column of rates or counts, or all; several are summed (repeatable)")
	flags.StringVar(&o.Path, "path", "", "count only the access log's requests whose path has this `prefix`")
	flags.Var(positiveTime{&o.MaxGap}, "max-gap", "longest `time` with no request that is real; a longer one is missing data (default: by the traffic around it)")
}
