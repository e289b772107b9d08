package slo

import (
	"strings"
	"testing"
	"time"
)

func TestTargetReadsBackWhatItWrites(t *testing.T) {
	got, err := ParseTarget(" TTFT = 2s, tpot=80 ms,p99.9")
	want := Target{TTFT: 2 * time.Second, TPOT: 80 * time.Millisecond, Percentile: 99.9}
	if err != nil || got != want {
		t.Fatalf("got %+v, %v; want %+v", got, err, want)
	}
	if again, err := ParseTarget(got.String()); err != nil || again != want {
		t.Errorf("%q read back as %+v, %v", got, again, err)
	}
}

func TestBadTargetNamesItsCause(t *testing.T) {
	for text, cause := range map[string]string{
		"":                "names no limit",
		"2s":              "not a limit",
		"ttft=2":          "with its unit",
		"ttft=-1s":        "positive",
		"latency=2s":      "not one of",
		"ttft=1s,ttft=2s": "twice",
		"ttft=1s,p0.99":   "at least 50",
		"ttft=1s,pnan":    "at least 50",
	} {
		if _, err := ParseTarget(text); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("ParseTarget(%q) = %v, want an error with %q", text, err, cause)
		}
	}
}

func TestOnlyAWholeAnswerInsideEveryLimitMeetsTheTarget(t *testing.T) {
	target := Target{TTFT: time.Second, TPOT: 50 * time.Millisecond}
	for sample, want := range map[Sample]bool{
		{Outcome: Whole, TTFT: time.Second, E2E: time.Hour}: true,
		{Outcome: Whole, TTFT: time.Second + 1}:             false,
		{Outcome: Whole, TPOT: 51 * time.Millisecond}:       false,
		{Outcome: Cut}: false,
	} {
		if got := target.Met(sample); got != want {
			t.Errorf("Met(%+v) = %v", sample, got)
		}
	}
}

func TestPercentileIsNearestRank(t *testing.T) {
	values := make([]int, 1000)
	for i := range values {
		values[i] = 1000 - i
	}
	for percent, want := range map[float64]int{0: 1, 50: 500, 99: 990, 99.9: 999, 100: 1000} {
		if got := Percentile(values, percent); got != want {
			t.Errorf("p%v = %d, want %d", percent, got, want)
		}
	}
}
