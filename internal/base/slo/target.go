// Package slo defines latency targets, the samples they judge, and attainment
// with its bounds. It does no I/O and reads no clock.
package slo

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// DefaultPercentile is the share of requests, in percent, that must meet a
// target unless the operator says otherwise.
const DefaultPercentile = 99

// Limit names one of a target's limits.
type Limit string

// The limits that a target can name.
const (
	TTFT Limit = "ttft" // planned arrival to the first token
	TPOT Limit = "tpot" // mean time per output token after the first
	E2E  Limit = "e2e"  // planned arrival to the end of the answer
)

// Target is a set of latency limits that a share of requests must meet
// together. A zero limit does not apply; the zero Target has none.
type Target struct {
	TTFT time.Duration
	TPOT time.Duration
	E2E  time.Duration
	// Percentile is in percent. Zero means DefaultPercentile.
	Percentile float64
}

const targetExample = "write it like ttft=2s,tpot=80ms or e2e=10s"

// ParseTarget reads the form that String writes: "ttft=2s,tpot=80ms", with an
// optional percentile such as "p95" among the limits.
func ParseTarget(text string) (Target, error) {
	var t Target
	for part := range strings.SplitSeq(strings.ToLower(text), ",") {
		if err := t.set(strings.TrimSpace(part)); err != nil {
			return Target{}, fmt.Errorf("target %q: %w; %s", text, err, targetExample)
		}
	}
	if t.IsZero() {
		return Target{}, fmt.Errorf("target %q: it names no limit; %s", text, targetExample)
	}
	return t, nil
}

func (t *Target) set(part string) error {
	if part == "" {
		return nil
	}
	name, value, ok := strings.Cut(part, "=")
	if !ok {
		digits, isPercentile := strings.CutPrefix(part, "p")
		p, err := strconv.ParseFloat(digits, 64)
		if !isPercentile || err != nil {
			return fmt.Errorf("%q is not a limit and its value", part)
		}
		t.Percentile = p
		return CheckPercentile(p)
	}
	name, value = strings.TrimSpace(name), strings.ReplaceAll(value, " ", "")
	field := map[Limit]*time.Duration{TTFT: &t.TTFT, TPOT: &t.TPOT, E2E: &t.E2E}[Limit(name)]
	if field == nil {
		return fmt.Errorf("%q is not one of ttft, tpot and e2e", name)
	}
	if *field != 0 {
		return fmt.Errorf("%s is given twice", name)
	}
	d, err := time.ParseDuration(value)
	if err != nil || d <= 0 {
		return fmt.Errorf("%s needs a positive time with its unit, not %q", name, value)
	}
	*field = d
	return nil
}

// CheckPercentile refuses a percentile that no finite run could support, and
// a share such as 0.99 given in place of 99.
func CheckPercentile(p float64) error {
	if p >= 50 && p < 100 {
		return nil
	}
	return errors.New("a percentile is at least 50 and below 100, such as 99 or 99.9")
}

// IsZero reports whether the target has no limit.
func (t Target) IsZero() bool { return t.TTFT == 0 && t.TPOT == 0 && t.E2E == 0 }

// Percent is the share of requests that must meet the target, in percent.
func (t Target) Percent() float64 {
	if t.Percentile == 0 {
		return DefaultPercentile
	}
	return t.Percentile
}

// MissShare is the share of requests, from 0 to 1, that may miss the target.
func (t Target) MissShare() float64 { return (100 - t.Percent()) / 100 }

// String writes the target as ParseTarget reads it; it is empty for no target.
func (t Target) String() string {
	var parts []string
	for _, limit := range Limits {
		if value := t.Of(limit); value != 0 {
			parts = append(parts, string(limit)+"="+value.String())
		}
	}
	if len(parts) > 0 && t.Percent() != DefaultPercentile {
		parts = append(parts, "p"+strconv.FormatFloat(t.Percent(), 'f', -1, 64))
	}
	return strings.Join(parts, ",")
}

// MarshalText stores the target in the operator's own notation.
func (t Target) MarshalText() ([]byte, error) { return []byte(t.String()), nil }

// UnmarshalText reads what MarshalText wrote; empty text is no target.
func (t *Target) UnmarshalText(text []byte) (err error) {
	*t = Target{}
	if len(text) > 0 {
		*t, err = ParseTarget(string(text))
	}
	return err
}
