package unit

import (
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"muster/internal/base/invalid"
)

// Seconds is a duration that is a number of seconds in JSON and prints short.
type Seconds time.Duration

// Since is the time that has passed since t.
func Since(t time.Time) Seconds { return Seconds(time.Since(t)) }

// Duration returns the same span as a time.Duration.
func (s Seconds) Duration() time.Duration { return time.Duration(s) }

// String rounds to what a person wants to read: "340ms", "1.2s", "2m5s", "3d4h".
func (s Seconds) String() string {
	const day = 24 * time.Hour
	switch d := time.Duration(s); {
	case d == 0:
		return "0s"
	case d < 0:
		return "-" + Seconds(d.Abs()).String()
	case d < time.Millisecond:
		return Number(float64(d)/float64(time.Microsecond)) + "µs"
	case d.Round(time.Millisecond) < time.Second:
		return Number(float64(d)/float64(time.Millisecond)) + "ms"
	case d.Round(100*time.Millisecond) < time.Minute:
		return Number(d.Seconds()) + "s"
	case d < time.Hour:
		return ExactDuration(d.Round(time.Second))
	case d < 2*day:
		return ExactDuration(d.Round(time.Minute))
	default:
		d = d.Round(time.Hour)
		if d%day == 0 {
			return fmt.Sprintf("%dd", d/day)
		}
		return fmt.Sprintf("%dd%dh", d/day, d%day/time.Hour)
	}
}

// ExactDuration is Duration.String without the trailing zeros of "1h0m0s".
func ExactDuration(d time.Duration) string {
	text := d.String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}

// MarshalJSON writes a number of seconds.
func (s Seconds) MarshalJSON() ([]byte, error) {
	return json.Marshal(float64(s) / float64(time.Second))
}

// UnmarshalJSON reads a number of seconds.
func (s *Seconds) UnmarshalJSON(data []byte) error {
	var seconds float64
	if err := json.Unmarshal(data, &seconds); err != nil {
		return err
	}
	nanoseconds := math.Round(seconds * float64(time.Second))
	if math.Abs(nanoseconds) >= math.MaxInt64 {
		return invalid.Errorf("%s seconds is too long a time", data)
	}
	*s = Seconds(nanoseconds)
	return nil
}

// Set implements pflag.Value, with ParseDuration's notation.
func (s *Seconds) Set(text string) error {
	d, err := ParseDuration(text)
	*s = Seconds(d)
	return err
}

// Type implements pflag.Value.
func (*Seconds) Type() string { return "duration" }

var unitWords = strings.NewReplacer(" ", "",
	"seconds", "s", "second", "s", "secs", "s", "sec", "s", "minutes", "m", "minute", "m", "mins", "m", "min", "m",
	"hours", "h", "hour", "h", "days", "d", "day", "d")

// ParseDuration reads a time that is not negative, in Go's notation with days
// and units in words added: "90s", "15 min", "1h30m", "30d".
func ParseDuration(text string) (time.Duration, error) {
	const maxDays = 36500
	clean := unitWords.Replace(strings.ToLower(text))
	var days float64
	var err error
	if count, rest, ok := strings.Cut(clean, "d"); ok {
		days, err = strconv.ParseFloat(count, 64)
		if clean = rest; clean == "" {
			clean = "0"
		}
	}
	d, restErr := time.ParseDuration(clean)
	inRange := days >= 0 && d >= 0 && days+d.Hours()/24 <= maxDays
	if err != nil || restErr != nil || !inRange {
		return 0, invalid.Errorf("%q is not a time with its unit; write it like 500ms, 90s, 15m, 2h or 30d", text)
	}
	return d + time.Duration(days*24*float64(time.Hour)), nil
}
