package check

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"muster/internal/replica/engine"
	"muster/internal/replica/pool"
)

func (r *run) compareFingerprints(ctx context.Context) {
	versions := map[string]bool{}
	for _, s := range r.Replicas {
		restart := fmt.Sprintf("start it as the others were started, or allow the difference with `muster accept %s --why REASON`", s.Name)
		switch {
		case len(s.Drift) > 0:
			r.find(Failure, s.Name, "differs from its pool, and gets no traffic: "+engine.Describe(s.Drift), restart)
		case s.State != pool.Serving:
			r.find(Warning, s.Name, fmt.Sprintf("is %s, and was not checked", s.State), "check again once it serves")
		default:
			r.reidentify(ctx, s, restart)
			versions[s.Version] = true
		}
	}
	delete(versions, "")
	switch {
	case len(r.serving) == 0:
		r.noText = "no replica is serving"
		r.find(Failure, "", r.noText, "see `muster status`, and check again once one serves")
	case len(versions) > 1:
		r.find(Warning, "", "two versions are serving, as during a deploy", "check again once the deploy has ended")
	default:
		r.passUnlessFound("every replica is %s", r.serving[0].Identity)
	}
}

// reidentify asks the replica itself, since it may have changed since it warmed.
func (r *run) reidentify(ctx context.Context, s pool.ReplicaStatus, fix string) {
	client := engine.NewClient(s.URL, r.Engine)
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	now, err := client.Identify(ctx)
	switch {
	case err != nil:
		r.findNoAnswer(s.Name, err)
	case now.Fingerprint() != s.Identity.Fingerprint():
		r.find(Failure, s.Name, "has changed since it warmed: "+engine.Describe(s.Identity.Differences(now)), fix)
	case slices.ContainsFunc(r.serving, func(o pool.ReplicaStatus) bool {
		return o.Fingerprint != s.Fingerprint && (slices.Contains(r.Accepted, s.Fingerprint) || s.Identity.Accepted(o.Identity, r.Accepted))
	}):
		r.find(Warning, s.Name, "differs from its pool in a way that was accepted, so no answer moves between it and the others",
			"start it as the others were started, when you can")
	}
}

var questions = []string{"Describe a river in one sentence.", "List three prime numbers, and say why each is prime."}

func (r *run) compareAnswers(ctx context.Context) {
	if r.skippedText() {
		return
	}
	byAnswers := map[string][]string{}
	for _, s := range r.serving {
		var answers []string
		for _, question := range questions {
			a, got, err := r.ask(ctx, s.Name, user(question))
			if len(byAnswers) == 0 && noChat(got.status) {
				r.noText = "the engine does not chat (" + err.Error() + ")"
				r.skippedText()
				return
			} else if err != nil {
				r.findNoAnswer(s.Name, err)
				break
			}
			answers = append(answers, a.text)
		}
		if key := strings.Join(answers, "\x00"); len(answers) == len(questions) {
			byAnswers[key] = append(byAnswers[key], s.Name)
		}
	}
	if len(byAnswers) > 1 {
		var groups []string
		for _, names := range slices.SortedFunc(maps.Values(byAnswers), slices.Compare) {
			groups = append(groups, strings.Join(names, ", "))
		}
		r.find(Warning, "", "greedy answers differ: "+strings.Join(groups, " against "),
			"batching on a GPU can do that; check again on an idle pool, and if they still differ, compare the weights and sampling flags")
	}
	r.passUnlessFound("every replica gave the same %d greedy answers", len(questions))
}

// noChat tells an embedding or base model's refusal from a failure.
func noChat(status int) bool {
	return status == http.StatusBadRequest || status == http.StatusNotFound || status == http.StatusNotImplemented
}
