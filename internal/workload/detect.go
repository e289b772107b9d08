package workload

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"muster/internal/slo"
)

// The formats that their columns give away.
const (
	formatAzure    = "azure"
	formatBurstGPT = "burstgpt"
	formatMooncake = "mooncake"
	formatBailian  = "bailian"
	formatRecorded = "muster"
	formatGrafana  = "grafana"
	formatBodies   = "request bodies"
)

// earliestEpoch is the least number of seconds taken for a date: the year 1995.
const earliestEpoch = 8e8

func (r *reader) findColumns() (err error) {
	columns := r.table.columns
	// Short names such as "prompt" are as likely to hold text as a count of it.
	counts := func(role role) func(int) bool {
		return func(column int) bool {
			return !strings.HasPrefix(r.sample[0].cell(column), "{") && (r.isNumeric(column) || role.rank(columns[column]) < 3)
		}
	}
	if r.input, err = inputRole.find(columns, r.opt.InputColumn, counts(inputRole)); err != nil {
		return err
	}
	if r.output, err = outputRole.find(columns, r.opt.OutputColumn, counts(outputRole)); err != nil {
		return err
	}
	r.blocks, _ = blocksRole.find(columns, "", func(int) bool { return true }) // has no flag, so no error
	if r.time, err = timeRole.find(columns, r.opt.TimeColumn, func(int) bool { return true }); err != nil {
		return err
	}
	if r.time < 0 {
		return r.findTimeByContent()
	}
	if lacksDate(r.sample[0].cell(r.time)) {
		r.date = slices.IndexFunc(columns, func(name string) bool { return sameName(name, "date") || sameName(name, "day") })
	}
	return nil
}

func (r *reader) findTimeByContent() error {
	for column := range r.table.columns {
		scratch := timeReader{}
		cell := r.sample[0].cell(column)
		_, err := scratch.read(0, cell)
		_, isDigits := plainDigits(cell)
		values, numeric := r.sampleNumbers(column)
		isDate, isEpoch := err == nil && !isDigits, numeric && epochUnit(slices.Min(values)) != 0
		if !isDate && !isEpoch {
			continue
		}
		if r.time >= 0 {
			return fmt.Errorf("both %s and %s could be the time; choose with --time-column", quote(r.table.columns[r.time]), quote(r.table.columns[column]))
		}
		r.time = column
	}
	return nil
}

func (r *reader) hasColumn(name string) bool {
	return slices.ContainsFunc(r.table.columns, func(column string) bool { return sameName(column, name) })
}

// nameFormat recognises the published traces, whose units are known.
func (r *reader) nameFormat() {
	r.blockTokens = r.findBlockTokens()
	switch t := r.table; {
	case r.hasColumn("prefix_ids"):
		t.format = formatRecorded
		r.blocks, _ = namedColumn(t.columns, "", "prefix_ids") // just found
		r.blockTokens = recordedBlockTokens(r)
	case r.hasColumn("ContextTokens") && r.hasColumn("GeneratedTokens"):
		t.format = formatAzure
	case r.hasColumn("Request tokens") && r.hasColumn("Response tokens"):
		t.format = formatBurstGPT
	case r.hasColumn("input_length") && r.blockTokens == 512:
		t.format = formatMooncake
	case r.hasColumn("input_length") && (r.blockTokens == 16 || r.hasColumn("parent_chat_id")):
		t.format = formatBailian
	case t.format == "csv" && t.columns[0] == "Time" && r.input < 0 && len(t.columns) > 1:
		t.format = formatGrafana
	}
}

// findBlockTokens finds the block length that gives most prompts as many blocks
// as they list, with or without a last partial one.
func (r *reader) findBlockTokens() int {
	best, mostFitting := 0, 0
	// The published lengths lead, to win a tie.
	for _, length := range []int{512, 16, 32, 64, 128, 256, 1024, 2048, 8, 4, 1} {
		fitting := 0
		r.eachSampledPrompt(func(tokens, blocks int) {
			if blocks == (tokens+length-1)/length || blocks == tokens/length {
				fitting++
			}
		})
		if fitting > mostFitting {
			best, mostFitting = length, fitting
		}
	}
	return best
}

// recordedBlockTokens is the usual tokens in one of the router's blocks, which
// are cut by bytes.
func recordedBlockTokens(r *reader) int {
	var lengths []int
	r.eachSampledPrompt(func(tokens, blocks int) {
		if blocks < maxRecordedBlocks {
			lengths = append(lengths, 2*tokens/(2*blocks+1)) // half a block is left over
		}
	})
	if len(lengths) == 0 {
		return 128
	}
	return max(slo.Percentile(lengths, 50), 1)
}

func (r *reader) eachSampledPrompt(visit func(tokens, blocks int)) {
	const enough = 200
	scratch := r.numbers
	for _, row := range r.sample[:min(len(r.sample), enough)] {
		tokens, err := scratch.read(row.line, row.cell(r.input), true)
		if blocks := countBlocks(row.cell(r.blocks)); err == nil && tokens > 0 && tokens <= MaxTokens && blocks > 0 {
			visit(int(tokens), blocks)
		}
	}
}

func countBlocks(cell string) int {
	if !strings.HasPrefix(cell, "[") {
		return 0
	}
	return int(gjson.Get(cell, "#").Int())
}

// findTimeUnit settles what a time column of plain numbers counts. A series has
// one more clue than requests have: nobody samples demand many times a second.
func (r *reader) findTimeUnit(series bool) error {
	values, numeric := r.sampleNumbers(r.time)
	if !numeric || r.date >= 0 {
		return nil
	}
	name, least, most := r.table.columns[r.time], slices.Min(values), slices.Max(values)
	nameWords := words(name)
	unit := &r.times.unit
	switch {
	case r.opt.TimeUnit != "":
		*unit = timeUnits[r.opt.TimeUnit]
	case epochUnit(slo.Percentile(values, 50)) != 0 && r.table.format != formatMooncake:
		*unit = epochUnit(slo.Percentile(values, 50))
	case len(nameWords) > 0 && timeUnits[nameWords[len(nameWords)-1]] != 0:
		*unit = timeUnits[nameWords[len(nameWords)-1]]
	case r.table.format == formatMooncake:
		*unit = time.Millisecond
	case r.table.format == formatBurstGPT, r.table.format == formatBailian:
		*unit = time.Second
	case least > 40_000 && most < 60_000 && hasFraction(values):
		return fmt.Errorf("the times under %s could be seconds or Excel's day numbers; give --time-unit s or --time-unit excel", quote(name))
	case hasFraction(values), series && isStepInSeconds(values):
		*unit = time.Second
		r.notes.add("the times under %s were read as seconds; --time-unit says otherwise", quote(name))
	default:
		return fmt.Errorf("the times under %s, such as %s, could be seconds or milliseconds; give --time-unit s or --time-unit ms (or us, ns, min, h)",
			quote(name), quote(r.sample[len(r.sample)-1].cell(r.time)))
	}
	return nil
}

// isStepInSeconds reports whether a series' step is one that people sample at
// in seconds, but not in milliseconds or minutes.
func isStepInSeconds(times []float64) bool {
	step := slo.Percentile(steps(times), 50)
	return step >= 10 && step < 1000 || step == 1800 || step == 3600
}

// steps returns the distances between neighbouring distinct values.
func steps[T float64 | time.Duration](times []T) []T {
	times = slices.Compact(slices.Sorted(slices.Values(times)))
	var between []T
	for i := 1; i < len(times); i++ {
		between = append(between, times[i]-times[i-1])
	}
	return between
}

// epochUnit is the unit that makes a number a date from 1995 to 2096, or zero.
func epochUnit(value float64) time.Duration {
	for _, unit := range []time.Duration{time.Second, time.Millisecond, time.Microsecond, time.Nanosecond} {
		if seconds := value * unit.Seconds(); seconds >= earliestEpoch && seconds < 5*earliestEpoch {
			return unit
		}
	}
	return 0
}
