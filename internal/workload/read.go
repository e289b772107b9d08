package workload

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

// ReadOptions settles what a file leaves open. The zero value detects everything.
type ReadOptions struct{}

// ReadTrace reads a trace in the Azure or the Mooncake format.
func ReadTrace(path string, _ ReadOptions) (*Trace, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	t := &Trace{Name: filepath.Base(path), Format: "azure", Timed: true}
	var first time.Time
	for i, line := range bytes.Split(bytes.TrimSpace(data), []byte("\n")) {
		if bytes.HasPrefix(line, []byte("{")) {
			t.Format, t.BlockTokens = "mooncake", 512
			row := gjson.ParseBytes(line)
			r := Request{At: time.Duration(row.Get("timestamp").Int()) * time.Millisecond,
				InputTokens: int(row.Get("input_length").Int()), OutputTokens: int(row.Get("output_length").Int())}
			for _, id := range row.Get("hash_ids").Array() {
				r.Blocks = append(r.Blocks, id.Uint())
			}
			t.Requests = append(t.Requests, r)
			continue
		}
		cells := strings.Split(strings.TrimSpace(string(line)), ",")
		if i == 0 {
			continue
		}
		at, err := time.Parse(time.DateTime, cells[0])
		if err != nil || len(cells) != 3 {
			return nil, fmt.Errorf("%s line %d: want a time and two token counts", path, i+1)
		}
		if first.IsZero() {
			first = at
		}
		in, _ := strconv.Atoi(cells[1])
		out, _ := strconv.Atoi(cells[2])
		t.Requests = append(t.Requests, Request{At: at.Sub(first), InputTokens: in, OutputTokens: out})
	}
	t.sort()
	times := make([]time.Duration, len(t.Requests))
	for i, r := range t.Requests {
		times[i] = r.At
	}
	spread(times, clockTick(times))
	for i, at := range times {
		t.Requests[i].At = at
	}
	return t, nil
}
