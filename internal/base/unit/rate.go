// Package unit reads and writes rates, times and counts as people do.
package unit

import (
	"math"
	"regexp"
	"strconv"
	"strings"

	"muster/internal/base/invalid"
)

// Rate is a number of requests per second. It reads and prints as "120/min",
// serves as a flag's value, and is a plain number per second in JSON.
type Rate float64

var (
	ratePattern = regexp.MustCompile(`^([-+.\d]+(?:e[-+]?\d+)?)\s*(?:(?:req|reqs|requests?)?\s*(?:/|per\s)\s*([a-z]+)|[rq]p([smh]))$`)

	secondsPerUnit = map[string]float64{
		"s": 1, "sec": 1, "second": 1,
		"m": 60, "min": 60, "minute": 60,
		"h": 3600, "hr": 3600, "hour": 3600,
		"d": 86400, "day": 86400,
	}
)

// ParseRate reads a positive rate with its unit, such as "120/min", "2/s" or
// "5000/h". A bare number is refused, since a wrong guess is off by 60.
func ParseRate(text string) (Rate, error) {
	refuse := func(cause string) (Rate, error) {
		return 0, invalid.Errorf("rate %q: %s; write it like 120/min, 2/s or 5000/h", text, cause)
	}
	clean := strings.ToLower(strings.TrimSpace(text))
	if _, err := strconv.ParseFloat(clean, 64); err == nil {
		return refuse("it has no unit")
	}
	if strings.Contains(clean, ",") {
		return refuse("a comma could mark thousands or decimals, so leave it out or use a point")
	}
	parts := ratePattern.FindStringSubmatch(clean)
	if parts == nil {
		return refuse("it is not a number and a unit")
	}
	seconds, ok := secondsPerUnit[parts[2]+parts[3]]
	if !ok {
		return refuse("the unit is not one of s, min, h and day")
	}
	count, err := strconv.ParseFloat(parts[1], 64)
	if err != nil || count/seconds <= 0 {
		return refuse("it needs a number above zero")
	}
	return Rate(count / seconds), nil
}

// String writes the rate to about three digits, in a unit that keeps it readable.
func (r Rate) String() string {
	count, unit := r.inUnit()
	return Number(count) + unit
}

// InUnitOf is String in the unit that other prints in, for comparing the two.
func (r Rate) InUnitOf(other Rate) string {
	_, unit := other.inUnit()
	return Number(float64(r)*secondsPerUnit[unit[1:]]) + unit
}

// Exact is String without the rounding, for text that will be read back.
func (r Rate) Exact() string {
	count, unit := r.inUnit()
	count, _ = strconv.ParseFloat(strconv.FormatFloat(count, 'g', 14, 64), 64) // drops binary noise
	return strconv.FormatFloat(count, 'f', -1, 64) + unit
}

func (r Rate) inUnit() (count float64, unit string) {
	switch perSecond := float64(r); {
	case perSecond >= 10 || perSecond <= 0:
		return perSecond, "/s"
	case perSecond*60 >= 1:
		return perSecond * 60, "/min"
	default:
		return perSecond * 3600, "/h"
	}
}

// Number keeps three significant digits, and every digit before the point.
func Number(x float64) string {
	if math.Abs(x) >= 100 {
		return strconv.FormatFloat(x, 'f', 0, 64)
	}
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(x, 'g', 3, 64), 64)
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}

// Set implements pflag.Value.
func (r *Rate) Set(text string) (err error) {
	*r, err = ParseRate(text)
	return err
}

// Type implements pflag.Value.
func (*Rate) Type() string { return "rate" }
