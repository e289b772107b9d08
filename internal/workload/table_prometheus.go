package workload

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

const formatPrometheus = "prometheus"

var prometheusMarks = regexp.MustCompile(`"resultType"\s*:\s*"(matrix|vector|scalar|string)"` +
	`|"errorType"\s*:\s*"(bad_data|timeout|execution|canceled|unavailable|internal)"` +
	`|^\{\s*"data"\s*:\s*\{\s*"result"\s*:`)

// isPrometheus judges a file by its first bytes.
func isPrometheus(start string) bool {
	before, object, ok := strings.Cut(start, "{")
	for text := range strings.Lines(before) {
		ok = ok && isRemark(text)
	}
	return ok && prometheusMarks.MatchString("{"+object)
}

// prometheusTable reads the reply of /api/v1/query_range. Its rows are numbered
// as samples, since such a reply is usually one line.
func prometheusTable(text io.Reader) (*table, error) {
	data, err := io.ReadAll(io.LimitReader(text, MaxReplyBytes+1))
	switch {
	case err != nil:
		return nil, fmt.Errorf("it may be damaged or cut short: %w", err)
	case len(data) > MaxReplyBytes:
		return nil, fmt.Errorf("it is a Prometheus reply over the limit of %d MiB; sum the series in the query, or use a longer step", MaxReplyBytes>>20)
	}
	// A reply that was pasted may have a fence around it.
	data = data[bytes.IndexByte(data, '{'):]
	if data = data[:bytes.LastIndexByte(data, '}')+1]; !json.Valid(data) {
		return nil, errors.New("it starts as a Prometheus reply but is not valid JSON, so it may be cut short; save the reply again")
	}
	reply := gjson.ParseBytes(data)
	series := reply.Get("data.result").Array()
	switch {
	case reply.Get("status").Str == "error":
		return nil, fmt.Errorf("it is an error from Prometheus: %s; mend the query", quote(reply.Get("error").Str))
	case reply.Get("data.resultType").Str != "matrix":
		return nil, errors.New("it is the reply to an instant query, which has no peak; ask /api/v1/query_range")
	case len(series) == 0:
		return nil, errors.New("it is a Prometheus reply with no series; check the query's labels and its time range")
	}
	// rate() and sum() drop the name, so a name that is left says what the values are.
	name := series[0].Get("metric.__name__").Str
	if name == "" {
		name = "value"
	}
	t := &table{format: formatPrometheus, columns: []string{"time (s)", name, "series"}}
	var samples []gjson.Result
	var count, current int
	t.read = func() (row, error) {
		for len(samples) == 0 {
			if current == len(series) {
				return row{}, io.EOF
			}
			samples = series[current].Get("values").Array()
			current++
		}
		sample := samples[0]
		samples, count = samples[1:], count+1
		value := strings.TrimSpace(sample.Get("1").String())
		return row{line: count, cells: []string{sample.Get("0").String(), value, "series " + strconv.Itoa(current)}}, nil
	}
	return t, nil
}
