package main

import (
	"context"
	"fmt"
	"math"
	"path/filepath"

	"muster/internal/step/size"
)

const serveGen = "servegen-m-large-demand.csv"

// knownPeaks were worked out apart from muster, to the digits given.
var knownPeaks = []struct {
	file, window string
	perSecond    float64
	digits       int
}{
	{"azure-conv-2023.csv", "10s", 11.2, 1},
	{"azure-conv-2023.csv", "60s", 8.70, 2},
	{"azure-code-2023.csv", "10s", 41.5, 1},
	{"mooncake-conversation.jsonl", "10s", 7.3, 1},
	{"mooncake-conversation.jsonl", "60s", 4.33, 2},
	{"mooncake-synthetic.jsonl", "10s", 5.7, 1},
	{"mooncake-synthetic.jsonl", "60s", 4.67, 2},
	{serveGen, "10m", 583.0, 1},
}

func (b *bench) traces(ctx context.Context, folder string) error {
	var peak float64
	for _, known := range knownPeaks {
		s, _, err := ask[size.Sizing](ctx, b, "size", "--demand", filepath.Join(folder, known.file), "--window", known.window, "--per-replica", "1/s")
		if err != nil {
			return err
		}
		peak = float64(s.Peak)
		b.Judge(math.Abs(peak-known.perSecond) <= 0.5/math.Pow10(known.digits),
			"%s over %s: %.3f/s (known: %.*f)", known.file, known.window, peak, known.digits, known.perSecond)
	}

	// The last peak is serveGen's, and eight replicas are to carry it.
	s, _, err := ask[size.Sizing](ctx, b, "size", "--demand", filepath.Join(folder, serveGen), "--per-replica", fmt.Sprint(peak/8, "/s"),
		"--start-up-time", "5m", "--drain-time", "1m")
	if err != nil {
		return err
	}
	a := s.Autoscaling
	fmt.Printf("\nAutoscaling on %s, simulated, against %d replicas:\n", serveGen, s.Replicas)
	b.Judge(a.Saved >= 0.48, "saves %s of replica-hours (at least 48%%; perfect foresight saves %s)", size.Percent(a.Saved), size.Percent(a.ForesightSaved))
	b.Judge(a.OverCapacity <= 0.002, "over capacity %s of the time (at most 0.2%%)", size.Percent(a.OverCapacity))
	b.Judge(a.UsingSpare <= 0.03, "uses the spare %s of the time (at most 3%%)", size.Percent(a.UsingSpare))
	b.Judge(a.StartsPerDay <= 10, "starts %.1f replicas a day (at most 10)", a.StartsPerDay)
	return nil
}
