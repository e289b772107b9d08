package cli

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"muster/internal/base/slo"
	"muster/internal/base/unit"
	"muster/internal/replica/sim"
	"muster/internal/step/measure"
)

func runMeasure(t *testing.T, dir string, args ...string) (code int, stdout, stderr string) {
	t.Helper()
	var out, errs bytes.Buffer
	code = newApp(nil, &out, &errs).run(t.Context(), append([]string{"--dir", dir, "--as", "tester", "measure"}, args...))
	return code, out.String(), errs.String()
}

func TestMeasureReportsExportsAndCompares(t *testing.T) {
	dir, samples := t.TempDir(), filepath.Join(t.TempDir(), "samples.csv")
	replica := sim.Start(t, sim.Options{Slots: 2, MaxQueue: 2, ServiceTime: 10 * time.Millisecond})
	common := []string{"--url", replica.URL + "/v1", "--target", "tpot=1m", "--percentile", "90", "--max-requests", "80"}

	code, out, progress := runMeasure(t, dir, append(common, "--output-tokens", "2", "--samples", samples, "--json")...)
	if code != 0 || !gjson.Valid(out) || gjson.Get(out, "rate_per_s").Float() <= 0 || !strings.Contains(progress, "ramp") {
		t.Fatalf("exit code %d\n%s\n%s", code, out, progress)
	}
	// The samples of one run are a trace for the next.
	code, out, progress = runMeasure(t, dir, append(common, "--trace", samples)...)
	if code != 0 || !strings.Contains(out, "within tpot=1m0s at p90 (estimate, simulated)") || !strings.Contains(out, "samples.csv (on average") {
		t.Fatalf("exit code %d\n%s\n%s", code, out, progress)
	}
	if _, again, _ := runMeasure(t, dir, "show"); again != out {
		t.Errorf("show printed\n%s\nwant\n%s", again, out)
	}
	if code, out, _ = runMeasure(t, dir, "compare"); code != 0 || !strings.Contains(out, "ENTRY 1") || !strings.Contains(out, "ENTRY 2") {
		t.Errorf("compare gave exit code %d\n%s", code, out)
	}
}

func TestMeasureRefusesBadUsage(t *testing.T) {
	url := sim.Start(t, sim.Options{}).URL
	trace := filepath.Join(t.TempDir(), "trace.csv")
	if err := os.WriteFile(trace, []byte("input_tokens,output_tokens\n5,5\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for args, says := range map[string]string{
		"--target ttft=1s":                         "nothing to measure",
		"--url URL":                                "needs a target",
		"--url URL --target ttft=2":                "with its unit",
		"--url URL --percentile 0.99":              "such as 99",
		"--url URL --budget 10":                    "with its unit",
		"--url URL --input-tokens 0":               "at least 1",
		"--url URL --replica r1":                   "only one of",
		"--url URL --trace TRACE --input-tokens 9": "not both",
		"--url URL --trace TRACE --samples TRACE":  "would overwrite",
		"--url URL --samples TRACE/no/file.csv":    "cannot write",
		"--target ttft=1s -- true":                 "{port}",
		"compare":                                  "takes 2 finished measurements",
		"show 7":                                   "no entry 7",
	} {
		code, _, stderr := runMeasure(t, t.TempDir(), strings.Fields(strings.NewReplacer("URL", url, "TRACE", trace).Replace(args))...)
		if code != 2 || !strings.Contains(stderr, says) {
			t.Errorf("measure %s: exit code %d and %q, want 2 and %q", args, code, stderr, says)
		}
	}
}

func TestThePlotShowsTheCurveTheTargetAndTheAnswer(t *testing.T) {
	point := func(rate unit.Rate, tail time.Duration, ramp bool) measure.Point {
		return measure.Point{Rate: rate, Ramp: ramp, TTFT: measure.Spread{Tail: unit.Seconds(tail)}}
	}
	var out strings.Builder
	plotCurve(&out, &measure.Measurement{Rate: 30, Target: slo.Target{TTFT: time.Second}, Curve: []measure.Point{
		point(10, 200*time.Millisecond, true), point(40, time.Second, false), point(60, time.Minute, false),
	}})
	const want = `p99 ttft against rate (● held, ○ ramp, ▲ off the scale)
     2s │                              ┊                             ▲
        │                              ┊
        │                              ┊
        │                              ┊
        │                              ┊
     1s │╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌┊╌╌╌╌╌╌╌╌╌●╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌ target
        │                              ┊
        │                              ┊
        │                              ┊
        │          ○                   ┊
      0 │                              ┊
        └───────────────────────────────────────────────────────────── 60/s
                                       ↑ 30/s

`
	if out.String() != want {
		t.Errorf("got\n%s\nwant\n%s", out.String(), want)
	}
}
