package config

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"muster/internal/base/printable"
	"muster/internal/base/secret"
	"muster/internal/base/slo"
	"muster/internal/base/unit"
	"muster/internal/replica/schedule"
	"muster/internal/step/size/autoscale"
	"muster/internal/traffic/workload"
)

// shape is how a setting's value is written.
type shape int

const (
	single    shape = iota
	filePath        // in the file, relative to the file's folder
	flagOnOff       // a flag that needs no argument
	several         // a repeated flag, or a list
	argv            // a command and its arguments
	limits          // a target, which the file may write as a mapping
)

// field reads and shows one value of a Config or a Pool.
type field struct {
	shape  shape
	set    func(texts []string) error // at least one text; a single value takes the last
	show   func() string              // unmasked
	masked func() string              // if MaskText of show is not enough
}

func value[T any](into *T, parse func(string) (T, error), show func(T) string) field {
	return field{
		set: func(texts []string) (err error) {
			*into, err = parse(strings.TrimSpace(texts[len(texts)-1]))
			return err
		},
		show: func() string { return show(*into) },
	}
}

func (f field) shaped(s shape) field {
	f.shape = s
	return f
}

func text(into *string, parse func(string) (string, error)) field {
	return value(into, parse, func(s string) string { return s })
}

func path(into *string) field { return text(into, parseAny).shaped(filePath) }

func rate(into *unit.Rate) field { return value(into, unit.ParseRate, unit.Rate.Exact) }

func size(into *int64) field { return value(into, parseSize, formatSize) }

func toggle(into *bool) field { return onOff(into).shaped(flagOnOff) }

func target(into *slo.Target) field {
	return value(into, slo.ParseTarget, slo.Target.String).shaped(limits)
}

func policy(into *schedule.Policy) field {
	parse := func(s string) (schedule.Policy, error) { return schedule.ParsePolicy(normalKey(s)) }
	return value(into, parse, func(p schedule.Policy) string { return string(p) })
}

func onOff(into *bool) field {
	parse := func(s string) (bool, error) {
		switch strings.ToLower(s) {
		case "on", "true", "yes", "1":
			return true, nil
		case "off", "false", "no", "0":
			return false, nil
		default:
			return false, fmt.Errorf("%q is neither on nor off", s)
		}
	}
	return value(into, parse, func(on bool) string { return map[bool]string{true: "on", false: "off"}[on] })
}

// trueFalse is onOff for a key that fills a plain boolean flag.
func trueFalse(into *bool) field {
	f := onOff(into)
	f.show = func() string { return strconv.FormatBool(*into) }
	return f
}

// lengths is listed by its count, since it may have hundreds of pairs.
func lengths(into *workload.Pairs) field {
	f := value(into, workload.ParsePairs, workload.Pairs.String)
	f.masked = func() string { return fmt.Sprintf("%d pairs", len(*into)) }
	return f
}

func count(into *int, least, most int) field {
	parse := func(s string) (int, error) {
		n, err := strconv.Atoi(strings.TrimSuffix(s, ".0"))
		if err != nil || n < least || n > most {
			return 0, fmt.Errorf("%q is not a whole number from %d to %d", s, least, most)
		}
		return n, nil
	}
	return value(into, parse, strconv.Itoa)
}

func duration(into *time.Duration) field {
	const day = 24 * time.Hour
	parse := func(s string) (time.Duration, error) {
		d, err := unit.ParseDuration(s)
		if err == nil && d == 0 {
			err = fmt.Errorf("%q is no time at all; give a time above zero, or leave it out for the default", s)
		}
		return d, err
	}
	return value(into, parse, func(d time.Duration) string {
		if d > day && d%day == 0 {
			return fmt.Sprintf("%dd", d/day)
		}
		return unit.ExactDuration(d)
	})
}

// share reads "20%" or "0.2", up to most. A bare number above 1 could be either.
func share(into *float64, most float64) field {
	parse := func(s string) (float64, error) {
		number, inPercent := strings.CutSuffix(s, "%")
		x, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
		if inPercent {
			x /= 100
		}
		if err == nil && x >= 0 && x <= most && (inPercent || x <= 1) {
			return x, nil
		}
		return 0, fmt.Errorf("%q is not a share from 0%% to %g%%; write it like 20%%", s, most*100)
	}
	return value(into, parse, func(x float64) string { return fmt.Sprintf("%g%%", math.Round(x*1e10)/1e8) })
}

func percentile(into *float64) field {
	parse := func(s string) (float64, error) {
		// What is not a number reads as 0, which the check refuses in its own words.
		p, _ := strconv.ParseFloat(strings.Trim(s, "pP% "), 64)
		return p, slo.CheckPercentile(p)
	}
	return value(into, parse, func(p float64) string { return strconv.FormatFloat(p, 'f', -1, 64) })
}

func bounds(into *autoscale.Range) field {
	return value(into, parseRange, func(r autoscale.Range) string {
		if !r.Enabled() {
			return "off"
		}
		return fmt.Sprintf("%d:%d", r.Min, r.Max)
	})
}

// list takes a repeated flag or a YAML list, and commas within either.
func list(into *[]string, parse func(string) (string, error)) field {
	set := func(texts []string) error {
		*into = nil
		for item := range strings.SplitSeq(strings.Join(texts, ","), ",") {
			if item = strings.TrimSpace(item); item == "" {
				continue
			}
			parsed, err := parse(item)
			if err != nil {
				return err
			}
			if slices.Contains(*into, parsed) {
				return fmt.Errorf("%q is given twice; remove one", item)
			}
			if len(*into) == unit.MaxReplicas {
				return fmt.Errorf("the list is longer than its limit of %d", unit.MaxReplicas)
			}
			*into = append(*into, parsed)
		}
		return nil
	}
	return field{shape: several, set: set, show: func() string { return strings.Join(*into, ", ") }}
}

func command(into *[]string) field {
	set := func(texts []string) error {
		secret.RegisterCommand(texts)
		*into = slices.Clone(texts)
		return nil
	}
	return field{
		shape: argv, set: set,
		show:   func() string { return printable.Command(*into) },
		masked: func() string { return printable.Command(secret.MaskCommand(*into)) },
	}
}
