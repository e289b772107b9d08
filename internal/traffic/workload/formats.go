package workload

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"muster/internal/base/slo"
	"muster/internal/base/unit"
	"muster/internal/traffic/table"
)

// A format is a kind of file whose rows are known to be single requests. Its
// signature is that it has all the columns named here.
type format struct {
	name, time, input, output string
	others                    []string
}

const (
	formatBurstGPT   = "burstgpt"
	formatMooncake   = "mooncake"
	formatBailian    = "bailian"
	formatRecorded   = "muster"
	formatTranscript = "agent transcript"
	formatBatch      = "batch output"
	formatShareGPT   = "sharegpt"
	formatBodies     = "request bodies"
	formatAccessLog  = "access log"
)

var formats = []format{
	{formatRecorded, "time", "input_tokens", "output_tokens", []string{"prefix_ids"}},
	{"azure", "TIMESTAMP", "ContextTokens", "GeneratedTokens", nil},
	{formatBurstGPT, "Timestamp", "Request tokens", "Response tokens", nil},
	{formatBailian, "timestamp", "input_length", "output_length", []string{"parent_chat_id"}},
	{formatMooncake, "timestamp", "input_length", "output_length", []string{"hash_ids"}},
	{"litellm", "startTime", "prompt_tokens", "completion_tokens", []string{"request_id", "call_type"}},
	{formatTranscript, "", "message.usage.input_tokens", "message.usage.output_tokens", []string{"type"}},
	{formatBatch, "", "", "", []string{"custom_id", "response.status_code"}},
	{formatBatch, "", "", "", []string{"custom_id", "result.type"}},
	{formatShareGPT, "", "", "", []string{"conversations"}},
}

// recognise finds the file's format and its columns.
func (r *reader) recognise() (err error) {
	r.time, r.date, r.input, r.output, r.blocks, r.method, r.status = -1, -1, -1, -1, -1, -1, -1
	if r.Layout == table.Log {
		r.format.name, r.time, r.path = formatAccessLog, 0, 0
		return nil
	}
	for _, f := range formats {
		if !slices.ContainsFunc(append([]string{f.time, f.input, f.output}, f.others...), func(name string) bool { return name != "" && r.column(name) < 0 }) {
			r.format = f
			break
		}
	}
	if r.input, err = r.find(inputRole, cmp.Or(r.opt.InputColumn, r.format.input)); err != nil {
		return err
	}
	if r.output, err = r.find(outputRole, cmp.Or(r.opt.OutputColumn, r.format.output)); err != nil {
		return err
	}
	if r.format.name == "" && r.input < 0 && promptKey(bodyOf(r.Sample[0].JSON)) != "" {
		r.format.name = formatBodies
	}
	r.findBlocks()
	r.findPath()
	return r.findTime()
}

func (r *reader) formatName() string { return cmp.Or(r.format.name, r.Layout) }

// column finds a column by its name in any case or spacing, or returns -1.
func (r *reader) column(name string) int {
	return slices.IndexFunc(r.Columns, func(column string) bool { return sameName(column, name) })
}

// findTime takes the column by its name or, failing that, the only one of dates.
func (r *reader) findTime() (err error) {
	if r.time, err = r.find(timeRole, cmp.Or(r.opt.TimeColumn, r.format.time)); r.time >= 0 || err != nil {
		if table.LacksDate(r.Sample[0].Cell(r.time)) {
			r.date = max(r.column("date"), r.column("day"))
		}
		return err
	}
	for column := range r.Columns {
		_, notDate := r.Cells(r.cells.Spelling).Time(0, r.Sample[0].Cell(column))
		if values := r.numbers(r.Sample, column); (values == nil && notDate != nil) || (values != nil && epochUnit(slices.Min(values)) == 0) {
			continue
		}
		if r.time >= 0 {
			return fmt.Errorf("both %s and %s could be the time; choose with --time-column", r.name(r.time), r.name(column))
		}
		r.time = column
	}
	return nil
}

// publishedUnit is the unit of a published trace's times, if they look as that
// trace's do. Others write Mooncake's fields in other units, which would be wrong
// by a factor of 1,000. Its own requests are hundreds of milliseconds apart, and
// Bailian's a fraction of a second.
func (r *reader) publishedUnit(times []float64) time.Duration {
	const between = 50
	apart := (slices.Max(times) - slices.Min(times)) / float64(max(len(times)-1, 1))
	switch name := r.format.name; {
	case name == formatMooncake && r.blockTokens == 512 && !hasFraction(times) && apart >= between:
		return time.Millisecond
	case name == formatBurstGPT, name == formatBailian && apart < between && (hasFraction(times) || r.column("parent_chat_id") >= 0):
		return time.Second
	}
	return 0
}

// checkPublishedUnit asks about a trace in Mooncake's form that would be over in
// moments. That is how a quiet day looks, if it was written in whole seconds.
func (r *reader) checkPublishedUnit() error {
	const least = 100 * time.Second
	span := r.latest - r.earliest
	if !r.unitByFormat || r.format.name != formatMooncake {
		return nil
	}
	if span < least {
		return fmt.Errorf("its times under %s cover %s if they are milliseconds, as Mooncake's are, and %s if they are seconds; give --time-unit ms or --time-unit s",
			r.name(r.time), unit.Seconds(span), unit.Seconds(1000*span))
	}
	r.Notes.Add("its times were read as milliseconds, as Mooncake's are; --time-unit s reads them as seconds")
	return nil
}

// findBlocks finds the prompts' block ids, and how long a block is.
func (r *reader) findBlocks() {
	const sampled = 200
	if r.blocks = max(r.column("hash_ids"), r.column("prefix_ids")); r.blocks < 0 {
		return
	}
	var recorded []int
	// The published lengths lead, to win a tie.
	lengths := []int{512, 16, 32, 64, 128, 256, 1024, 2048, 8, 4, 1}
	fitting := make([]int, len(lengths))
	for i, row := range r.Sample[:min(len(r.Sample), sampled)] {
		counted, blocks := r.numbers(r.Sample[i:i+1], r.input), 0
		if cell := row.Cell(r.blocks); strings.HasPrefix(cell, "[") {
			blocks = int(gjson.Get(cell, "#").Int())
		}
		if blocks == 0 || counted == nil || counted[0] < 1 || counted[0] > MaxTokens {
			continue
		}
		tokens := int(counted[0])
		if blocks < maxRecordedBlocks {
			recorded = append(recorded, 2*tokens/(2*blocks+1)) // half a block is left over
		}
		for j, length := range lengths {
			if blocks == (tokens+length-1)/length || blocks == tokens/length {
				fitting[j]++
			}
		}
	}
	switch most := slices.Max(fitting); {
	case r.format.name == formatRecorded: // the router cuts its blocks by bytes
		r.blockTokens = cmp.Or(slo.Percentile(recorded, 50), 128)
	case most > 0:
		r.blockTokens = lengths[slices.Index(fitting, most)]
	}
	if r.format.name == formatMooncake && r.blockTokens == 16 {
		r.format.name = formatBailian
	}
}

// sift returns why a row is not a request, or nil.
func (r *reader) sift(row table.Row) error {
	switch {
	case r.path >= 0:
		return r.siftLogged(row)
	case r.format.name != formatTranscript:
		return nil
	case row.Cell(r.input) == "":
		return leaveOut("not answers of the model")
	}
	// An answer has a line for each of its parts.
	id := gjson.Get(row.JSON, "message.id").Str
	if id == "" || id != r.answer {
		r.answer = id
		return nil
	}
	if r.amend != nil {
		r.amend(row)
	}
	return leaveOut("further parts of one answer")
}
