package measure

import (
	"encoding/csv"
	"strconv"
	"strings"
	"time"

	"muster/internal/base/slo"
)

// samplesCSV has one row a request. Its times and token counts also make it a
// trace that measure and size read.
func samplesCSV(records []Record, target slo.Target) string {
	var text strings.Builder
	rows := csv.NewWriter(&text)
	secondsOf := func(d time.Duration) string { return strconv.FormatFloat(d.Seconds(), 'f', 6, 64) }
	// A strings.Builder cannot fail.
	_ = rows.Write([]string{
		"arrival_s", "phase", "rate_per_s", "in_flight", "outcome", "met",
		"ttft_s", "tpot_s", "e2e_s", "longest_gap_s", "sender_lag_s", "input_tokens", "output_tokens",
	})
	for _, r := range records {
		outcome, met := string(r.Outcome), strconv.FormatBool(target.Met(r.Sample))
		if outcome == "" {
			outcome, met = "abandoned", ""
		}
		_ = rows.Write([]string{
			secondsOf(r.At), string(r.Phase), strconv.FormatFloat(significant(r.Rate, 4), 'f', -1, 64), strconv.Itoa(r.Found), outcome, met,
			secondsOf(r.TTFT), secondsOf(r.TPOT), secondsOf(r.E2E), secondsOf(r.LongestGap), secondsOf(r.Lag),
			strconv.Itoa(r.InputTokens), strconv.Itoa(r.OutputTokens),
		})
	}
	rows.Flush()
	return text.String()
}
