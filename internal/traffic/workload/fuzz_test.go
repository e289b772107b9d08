package workload

import (
	"bytes"
	"cmp"
	"math"
	"slices"
	"testing"
	"time"
)

func addSeeds(f *testing.F) {
	for _, files := range []map[string]string{requestFiles(), seriesFiles()} {
		for _, content := range files {
			f.Add([]byte(content[:min(len(content), 400)]), false)
		}
	}
	f.Add([]byte(`{"url":"/v1/completions","body":{"prompt":"a","max_tokens":3}}`), true)
}

func FuzzReadDemand(f *testing.F) {
	addSeeds(f)
	f.Fuzz(func(t *testing.T, data []byte, skip bool) {
		d, err := readPasses(t.Context(), bytes.NewReader(data), ReadOptions{SkipBadRows: skip}, (*reader).demand)
		if err != nil {
			return
		}
		if d.Observed() <= 0 || d.Duration > 3*MaxSpan {
			t.Fatalf("observed %s of %s", d.Observed(), d.Duration)
		}
		for _, rate := range []float64{d.Mean(), d.Peak(time.Second).Rate, d.Peak(time.Hour).Rate} {
			if !(rate >= 0) || math.IsInf(rate, 0) {
				t.Fatalf("got a rate of %v", rate)
			}
		}
		if step, rates := d.Curve(max(d.Duration/100, time.Second)); step*time.Duration(len(rates)) < d.Duration {
			t.Fatalf("the curve covers %s of %s", step*time.Duration(len(rates)), d.Duration)
		}
	})
}

func FuzzReadTrace(f *testing.F) {
	addSeeds(f)
	f.Fuzz(func(t *testing.T, data []byte, skip bool) {
		trace, err := readPasses(t.Context(), bytes.NewReader(data), ReadOptions{SkipBadRows: skip},
			func(r *reader) (*Trace, error) { return r.trace("", nil) })
		if err != nil {
			return
		}
		if trace.Requests[0].At != 0 || !slices.IsSortedFunc(trace.Requests, func(a, b Request) int { return cmp.Compare(a.At, b.At) }) {
			t.Fatalf("arrivals are out of order: %+v", trace.Requests)
		}
		for _, r := range trace.Requests {
			if r.InputTokens < 1 || r.OutputTokens < 0 || max(r.InputTokens, r.OutputTokens) > MaxTokens {
				t.Fatalf("got %+v", r)
			}
		}
	})
}
