package measure

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"muster/internal/base/invalid"
	"muster/internal/base/secret"
	"muster/internal/base/unit"
	"muster/internal/record/store"
	"muster/internal/replica/fleet"
)

// mostCandidates bounds a ranking, each of which takes a whole budget.
const mostCandidates = 32

// Ranking is several commands measured on the same traffic.
type Ranking struct {
	// Candidates are the best first. Those that gave no rate come last.
	Candidates []Candidate `json:"candidates"`
	Verdict    string      `json:"verdict"`
	// Deploy is the command that rolls the winner out, with secrets masked.
	Deploy string `json:"deploy,omitempty"`
}

// Candidate is one command of a Ranking.
type Candidate struct {
	Command []string `json:"command"`
	// Differs is the part of the command that the others do not share.
	Differs string `json:"differs"`
	GPUs    int    `json:"gpus"`
	// PerGPU is the best guess at the limit, with no margin, and Error its relative standard error.
	PerGPU unit.Rate `json:"rate_per_gpu_per_s"`
	Error  float64   `json:"error"`
	// Tied says that its difference from the winner is within the error of the two.
	Tied        bool         `json:"within_error"`
	Measurement *Measurement `json:"measurement,omitempty"`
	Failure     string       `json:"failure,omitempty"`
	// Short says why it ranks below those that did the whole job, whatever its rate.
	Short string `json:"falls_short,omitempty"`
}

// Vary gives each command once for each value in a list such as "--max-num-seqs=64,128".
// It replaces the flag's value, or adds the flag.
func Vary(commands [][]string, list string) (varied [][]string, _ error) {
	flag, text, _ := strings.Cut(list, "=")
	values := strings.Split(text, ",")
	if strings.Trim(flag, "-") == "" || len(values) < 2 || slices.Contains(values, "") {
		return nil, invalid.Errorf("--vary takes an engine's flag and two values or more, such as --vary max-num-seqs=64,128,256")
	}
	for _, command := range commands {
		spelt := flag
		if !strings.HasPrefix(flag, "-") {
			if spelt = "--" + flag; flagAt(command, spelt) < 0 && flagAt(command, "-"+flag) >= 0 {
				spelt = "-" + flag
			}
		}
		for _, value := range values {
			command, value := slices.Clone(command), strings.TrimSpace(value)
			switch at := flagAt(command, spelt); {
			case at < 0:
				command = append(command, spelt, value)
			case command[at] != spelt:
				command[at] = spelt + "=" + value
			case at+1 == len(command) || strings.HasPrefix(command[at+1], "--"):
				return nil, invalid.Errorf("%s has no value in the command, so --vary cannot set one; give each command in full, with --versus between them", spelt)
			default:
				command[at+1] = value
			}
			varied = append(varied, command)
		}
	}
	return varied, nil
}

// flagAt finds a flag's last use, with its value in the same word or the next.
func flagAt(command []string, flag string) int {
	for at, word := range slices.Backward(command) {
		if name, _, _ := strings.Cut(word, "="); name == flag {
			return at
		}
	}
	return -1
}

// gpusOf multiplies the degrees of parallelism in a command of vLLM or SGLang. It is zero if it names none.
func gpusOf(command []string) (gpus int) {
	for _, spellings := range [][]string{
		{"--tensor-parallel-size", "-tp", "--tp-size", "--tp"},
		{"--pipeline-parallel-size", "-pp", "--pp-size"},
		{"--data-parallel-size", "-dp", "--dp-size", "--dp"},
	} {
		for _, flag := range spellings {
			at := flagAt(command, flag)
			if at < 0 {
				continue
			}
			_, value, joined := strings.Cut(command[at], "=")
			if !joined && at+1 < len(command) {
				value = command[at+1]
			}
			if n, err := strconv.Atoi(value); err == nil && n > 0 {
				gpus = max(gpus, 1) * n
				break
			}
		}
	}
	return gpus
}

// Rank measures each command in turn with the job's options. One that fails does
// not stop the rest. The entries are appended at the end, the winner's last, so that it
// is the latest measurement. If ctx ends, it ranks those that had finished.
func Rank(ctx context.Context, job Job, commands [][]string) (*Ranking, error) {
	job.Pool = cmp.Or(job.Pool, store.DefaultPool)
	if err := cmp.Or(checkCandidates(commands), job.inheritTarget(ctx), job.Check()); err != nil {
		return nil, err
	}
	r := &Ranking{}
	for i, differs := range differences(commands) {
		if ctx.Err() != nil {
			break
		}
		one := job
		one.Command, one.GPUs.PerReplica = commands[i], cmp.Or(gpusOf(commands[i]), job.GPUs.PerReplica, 1)
		c := Candidate{Command: secret.MaskCommand(one.Command), Differs: differs, GPUs: one.GPUs.PerReplica}
		job.say("%d of %d: %s", i+1, len(commands), differs)
		if report, err := one.startAndMeasure(ctx); err != nil {
			c.Failure = secret.MaskText(err.Error())
			job.say("no rate: %s", c.Failure)
		} else {
			c.Measurement = &report.Measurement
			job.say("%s", report.Summary())
		}
		r.Candidates = append(r.Candidates, c)
	}
	r.rank()
	errs := []error{ctx.Err()}
	for _, c := range slices.Backward(r.Candidates) {
		if c.Measurement != nil {
			errs = append(errs, job.keep(ctx, c.Measurement))
		}
	}
	if len(r.Candidates) == 0 || r.Candidates[0].Measurement == nil {
		errs = append(errs, errors.New("no command gave a rate"))
	} else if r.Deploy == "" {
		errs = append(errs, errors.New("no command holds the target; loosen --target"))
	}
	return r, errors.Join(errs...)
}

func checkCandidates(commands [][]string) error {
	if len(commands) > mostCandidates {
		return invalid.Errorf("that makes %d commands, each measured for a whole --budget; give at most %d", len(commands), mostCandidates)
	}
	for _, command := range commands {
		if len(command) == 0 {
			return invalid.Errorf("--versus goes between two whole commands, and one side of it is empty")
		}
		if err := fleet.CheckCommand(command); err != nil {
			return err
		}
	}
	return nil
}

// differences shows each command without the words that all of them start and end with.
func differences(commands [][]string) (shown []string) {
	shortest := len(slices.MinFunc(commands, func(a, b []string) int { return len(a) - len(b) }))
	agree := func(word func([]string) string) bool {
		return !slices.ContainsFunc(commands, func(c []string) bool { return word(c) != word(commands[0]) })
	}
	head, tail := 0, 0
	for head < shortest && agree(func(c []string) string { return c[head] }) {
		head++
	}
	for head+tail < shortest && agree(func(c []string) string { return c[len(c)-1-tail] }) {
		tail++
	}
	for _, command := range commands {
		from, to := head, len(command)-tail
		if from > 0 && from < to && strings.HasPrefix(command[from-1], "-") && !strings.HasPrefix(command[from], "-") {
			from-- // a value goes with its flag
		}
		shown = append(shown, cmp.Or(secret.ShowCommand(secret.MaskCommand(command)[from:to]), "(nothing added)"))
	}
	return shown
}

// limitAndError is the best guess at what a replica carries. A count of sessions is whole, which adds to its error.
func (m *Measurement) limitAndError() (unit.Rate, float64) {
	if m.SessionLimit == nil {
		return m.Fitted, m.FitError
	}
	const luck = 0.03
	return m.Rate, math.Hypot(math.Hypot(luck, m.Model.Error), 0.3/float64(max(m.Sessions, 1)))
}

// toldApart reports whether two figures differ by more than their relative errors explain.
func toldApart(a, b unit.Rate, errorA, errorB float64) bool {
	return math.Abs(math.Log(float64(a/b))) > max(2*math.Hypot(errorA, errorB), leastMargin)
}

// shortfall says why a rate flatters m beside the other candidates', or is empty.
func (r *Ranking) shortfall(m *Measurement) string {
	const alike = 0.98
	if m.SessionLimit != nil && m.Sessions == 0 {
		return "misses the target with even one session"
	}
	for _, c := range r.Candidates {
		switch o := c.Measurement; {
		case o == nil:
		case m.Engine.ContextLength < cmp.Or(o.Engine.ContextLength, math.MaxInt) && m.Engine.ContextLength > 0 &&
			float64(m.Mix.InputTokens+m.Mix.OutputTokens) < alike*float64(o.Mix.InputTokens+o.Mix.OutputTokens):
			return "had its traffic cut to a shorter context"
		case m.SessionLimit != nil && m.SessionLimit.Idle.Breaks && o.Sessions > 0 && o.Engine.ContextLength == m.Engine.ContextLength &&
			(!o.SessionLimit.Idle.Breaks || m.SessionLimit.Idle.Share > o.SessionLimit.Idle.Share+m.Target.MissShare()):
			return fmt.Sprintf("misses the target in %.2g%% of turns even alone", 100*m.SessionLimit.Idle.Share)
		}
	}
	return ""
}

// class is 0 for a candidate that did the whole job, 1 if it fell short, and 2 if it gave no rate.
func (c Candidate) class() int {
	switch {
	case c.Measurement == nil:
		return 2
	case c.Short != "":
		return 1
	default:
		return 0
	}
}

func (r *Ranking) rank() {
	for i := range r.Candidates {
		if c := &r.Candidates[i]; c.Measurement != nil {
			c.PerGPU, c.Error = c.Measurement.limitAndError()
			c.PerGPU, c.Short = c.PerGPU/unit.Rate(c.GPUs), r.shortfall(c.Measurement)
		}
	}
	slices.SortStableFunc(r.Candidates, func(a, b Candidate) int { return cmp.Or(a.class()-b.class(), cmp.Compare(b.PerGPU, a.PerGPU)) })
	if len(r.Candidates) == 0 || r.Candidates[0].Measurement == nil {
		r.Verdict = "No command gave a rate."
		return
	}
	best := r.Candidates[0]
	var tied []string
	var caveats string
	for i := 0; i < len(r.Candidates) && r.Candidates[i].Measurement != nil; i++ {
		c := &r.Candidates[i]
		if c.Tied = i > 0 && c.Short == "" && !toldApart(best.PerGPU, c.PerGPU, best.Error, c.Error); c.Tied {
			tied = append(tied, c.Differs)
		}
		if m := c.Measurement; c.Short != "" {
			caveats += fmt.Sprintf(" %s %s.", c.Differs, c.Short)
		} else if i > 0 && m.Binding == "" && m.SessionLimit == nil {
			caveats += fmt.Sprintf(" %s never reached its limit, so it may carry more.", c.Differs)
		}
	}
	switch r.Verdict = best.Differs + " carries the most for each GPU"; {
	case best.Short != "":
		r.Verdict = "No command carries this traffic within the target." + caveats
		return
	case len(tied) > 0:
		r.Verdict += ", but is within the error of " + strings.Join(tied, ", and of ") + "; a longer --budget may tell them apart."
	case len(r.Candidates) == 1 || r.Candidates[1].Measurement == nil:
		r.Verdict = "Only " + best.Differs + " gave a rate."
	case r.Candidates[1].Short != "":
		r.Verdict = best.Differs + " is the best, since the others fall short."
	default:
		r.Verdict += fmt.Sprintf(": %.0f%% more than the next, which is beyond the error.", 100*float64(best.PerGPU/r.Candidates[1].PerGPU-1))
	}
	r.Verdict, r.Deploy = r.Verdict+caveats, "muster deploy -- "+secret.ShowCommand(best.Command)
}
