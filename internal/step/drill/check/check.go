// Package check proves from outside that any replica can take any request: that
// the replicas are identical, keep no state, and show clients no admin route.
package check

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"muster/internal/base/printable"
	"muster/internal/base/secret"
	"muster/internal/base/unit"
	"muster/internal/replica/engine"
	"muster/internal/replica/pool"
)

// ErrFailed is Run's error when a finding is a Failure.
var ErrFailed = errors.New("the check failed")

// Level is how much a finding matters.
type Level string

// Only a Failure fails the check.
const (
	Passed  Level = "passed"
	Skipped Level = "skipped"
	Warning Level = "warning"
	Failure Level = "failed"
)

// Finding is one thing that the check saw.
type Finding struct {
	// Check is fingerprints, answers, conversation, state or routes.
	Check string `json:"check"`
	Level Level  `json:"level"`
	// Replica is empty if the finding is about the whole pool.
	Replica string `json:"replica,omitempty"`
	Detail  string `json:"detail"`
	// Fix is set for every warning and failure.
	Fix string `json:"fix,omitempty"`
}

// Report is the artifact of a check, and the data of its entry.
type Report struct {
	// Entry is its id in the thread. It is not part of the stored data.
	Entry    int64     `json:"entry,omitempty"`
	Passed   bool      `json:"passed"`
	Summary  string    `json:"summary"`
	Findings []Finding `json:"findings"`
	// Kinds says of each kind of answer whether it outlives its replica. It fails nothing.
	Kinds []pool.KindStatus `json:"kinds,omitempty"`
	Took  unit.Seconds      `json:"took_s"`
}

// keepsState opens the detail of a finding that proves a leak.
const keepsState = "keeps state: "

// Leak is the proof that a replica carries one request into the next, or nothing.
func (r *Report) Leak(replica string) string {
	for _, f := range r.Findings {
		if f.Replica == replica && f.Level == Failure && strings.HasPrefix(f.Detail, keepsState) {
			return f.Detail
		}
	}
	return ""
}

// Subject is the pool to check, and the ways to reach it.
type Subject struct {
	Replicas []pool.ReplicaStatus
	// Served counts the kinds of answer that clients have had.
	Served pool.KindCounts
	// Accepted lists the fingerprints that an operator has let in.
	Accepted []string
	// Engine reaches a replica directly.
	Engine engine.Options
	// RouterURL is the listen port. Key must be allowed to pick a replica, and
	// Model must route to this pool.
	RouterURL, Key, Model string
	RouterTLS             *tls.Config
	// Progress is told of each check as it begins.
	Progress func(line string)
}

// run is one check under way.
type run struct {
	Subject
	router, direct *http.Client
	// serving are the replicas that the router will send to.
	serving []pool.ReplicaStatus
	// noText says why the engine cannot be asked for a chat answer, if it cannot.
	noText string

	current  string
	findings []Finding
}

// Run checks the pool, with a few short requests to each serving replica. If a
// finding is a Failure it returns the report together with ErrFailed.
func Run(ctx context.Context, subject Subject) (*Report, error) {
	began := time.Now()
	r := &run{Subject: subject, router: newClient(subject.RouterTLS), direct: newClient(subject.Engine.TLS)}
	r.serving = slices.DeleteFunc(slices.Clone(subject.Replicas), func(s pool.ReplicaStatus) bool { return s.State != pool.Serving })
	for _, c := range []struct {
		name, what string
		do         func(context.Context)
	}{
		{"fingerprints", "comparing fingerprints", r.compareFingerprints},
		{"answers", "comparing greedy answers", r.compareAnswers},
		{"conversation", "carrying a conversation across the replicas", r.carryConversation},
		{"state", "looking for state kept between requests", r.lookForState},
		{"routes", "trying the engines' admin routes through the router", r.tryAdminRoutes},
	} {
		r.current = c.name
		r.Progress(c.what)
		if c.do(ctx); ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
	}
	report := &Report{Findings: r.findings, Took: unit.Since(began)}
	if i := slices.IndexFunc(r.serving, func(s pool.ReplicaStatus) bool { return !s.Canary }); i >= 0 {
		report.Kinds = pool.KindTable(r.serving[i].Continuation, r.Served)
	}
	failures := r.at(Failure)
	report.Passed, report.Summary = len(failures) == 0, r.summary()
	if !report.Passed {
		return report, fmt.Errorf("%w: %s", ErrFailed, describe(failures))
	}
	return report, nil
}

func (r *run) find(level Level, replica, detail, fix string) {
	r.findings = append(r.findings, Finding{
		Check: r.current, Level: level, Replica: replica, Detail: printable.Line(secret.MaskText(detail)), Fix: fix,
	})
}

// passUnlessFound ends a check that has found no failure and no warning.
func (r *run) passUnlessFound(format string, a ...any) {
	if !slices.ContainsFunc(r.findings, func(f Finding) bool { return f.Check == r.current && f.Level != Skipped }) {
		r.find(Passed, "", fmt.Sprintf(format, a...), "")
	}
}

func (r *run) at(level Level) []Finding {
	return slices.DeleteFunc(slices.Clone(r.findings), func(f Finding) bool { return f.Level != level })
}

func (r *run) summary() string {
	if failures := r.at(Failure); len(failures) > 0 {
		return "The check failed: " + describe(failures) + "."
	}
	text := fmt.Sprintf("The check passed on %d of %d replicas", len(r.serving), len(r.Replicas))
	if warnings := len(r.at(Warning)); warnings > 0 {
		text += ", with " + unit.Count(warnings, "warning")
	}
	var skipped []string
	for _, f := range r.at(Skipped) {
		skipped = append(skipped, f.Check)
	}
	if len(skipped) > 0 {
		text += fmt.Sprintf(". It skipped these, since %s: %s", printable.Line(secret.MaskText(r.noText)), strings.Join(skipped, ", "))
	}
	return text + "."
}

// mostDescribed keeps a summary to one sentence; the findings have the rest.
const mostDescribed = 3

func describe(findings []Finding) string {
	var parts []string
	for _, f := range findings[:min(len(findings), mostDescribed)] {
		parts = append(parts, strings.TrimSpace(f.Replica+" "+f.Detail))
	}
	if more := len(findings) - len(parts); more > 0 {
		parts = append(parts, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(parts, "; ")
}
