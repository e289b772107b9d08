package cli

import (
	"strconv"
	"strings"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/unit"
)

// optionalRate is a rate flag whose help shows no default.
type optionalRate struct{ *unit.Rate }

func (r optionalRate) String() string {
	if *r.Rate == 0 {
		return ""
	}
	return r.Exact()
}

// positiveTime is a duration flag for which zero means "not given".
type positiveTime struct{ value *time.Duration }

func (t positiveTime) Set(text string) (err error) {
	if *t.value, err = unit.ParseDuration(text); err == nil && *t.value == 0 {
		return invalid.Errorf("it needs a time above zero, such as 60s")
	}
	return err
}

func (t positiveTime) String() string {
	if *t.value == 0 {
		return ""
	}
	return t.value.String()
}

func (positiveTime) Type() string { return "duration" }

// shareFlag reads "20%" or "0.2".
type shareFlag struct {
	value *float64
	// bounded shares cannot pass 100%, so a bare 99.9 can only be a percentage.
	bounded bool
}

func (s shareFlag) Set(text string) error {
	number, percent := strings.CutSuffix(strings.TrimSpace(text), "%")
	value, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	switch {
	case err != nil || !(value >= 0) || (s.bounded && value == 0):
		return invalid.Errorf("it is not a share; write it like 20%% or 0.2")
	case percent, s.bounded && value > 1:
		value /= 100
	case value >= 1 && !s.bounded:
		return invalid.Errorf("%s could be a percentage or a factor; write it with its sign, like 20%%", number)
	}
	*s.value = value
	return nil
}

func (s shareFlag) String() string {
	if *s.value == 0 {
		return ""
	}
	return strconv.FormatFloat(*s.value*100, 'g', 12, 64) + "%"
}

func (shareFlag) Type() string { return "share" }
