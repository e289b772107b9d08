package table

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

var prometheusStart = regexp.MustCompile(`^\{((?s:.*)"resultType"\s*:\s*"(matrix|vector|scalar|string)"` +
	`|(?s:.*)"errorType"\s*:\s*"(bad_data|timeout|execution|canceled|unavailable|internal)"|\s*"data"\s*:\s*\{\s*"result"\s*:)`)

// openPrometheus reads the reply of /api/v1/query_range. Its rows are numbered
// as samples, since such a reply is usually one line.
func (t *Table) openPrometheus(text io.Reader) error {
	data, err := io.ReadAll(io.LimitReader(text, MaxReplyBytes+1))
	switch {
	case err != nil:
		return fmt.Errorf("it may be damaged or cut short: %w", err)
	case len(data) > MaxReplyBytes:
		return fmt.Errorf("it is a Prometheus reply over the limit of %d MiB; sum the series in the query, or use a longer step", MaxReplyBytes>>20)
	}
	// A reply that was pasted may have a fence around it.
	data = data[bytes.IndexByte(data, '{'):]
	if data = data[:bytes.LastIndexByte(data, '}')+1]; !json.Valid(data) {
		return errors.New("it starts as a Prometheus reply but is not valid JSON, so it may be cut short; save the reply again")
	}
	reply := gjson.ParseBytes(data)
	series := reply.Get("data.result").Array()
	switch {
	case reply.Get("status").Str == "error":
		return fmt.Errorf("it is an error from Prometheus: %s; mend the query", Quote(reply.Get("error").Str))
	case reply.Get("data.resultType").Str != "matrix":
		return errors.New("it is the reply to an instant query, which has no peak; ask /api/v1/query_range")
	case len(series) == 0:
		return errors.New("it is a Prometheus reply with no series; check the query's labels and its time range")
	}
	// rate() and sum() drop the name, so a name that is left says what the values are.
	name := series[0].Get("metric.__name__").Str
	if slices.ContainsFunc(series, func(s gjson.Result) bool { return s.Get("metric.__name__").Str != name }) {
		return errors.New("it is a Prometheus reply of several metrics; query one")
	}
	t.Layout, t.Columns = Prometheus, []string{"time (s)", cmp.Or(name, "value"), "labels"}
	var samples []gjson.Result
	count, labels := 0, ""
	t.read = func() (Row, error) {
		for ; len(samples) == 0; series = series[1:] {
			if len(series) == 0 {
				return Row{}, io.EOF
			}
			// The count keeps series apart that have the same labels.
			samples, labels = series[0].Get("values").Array(), series[0].Get("metric").Raw+strconv.Itoa(len(series))
		}
		sample := samples[0]
		samples, count = samples[1:], count+1
		return Row{Line: count, cells: []string{sample.Get("0").String(), strings.TrimSpace(sample.Get("1").String()), labels}}, nil
	}
	return nil
}
