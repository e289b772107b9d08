package drill

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"time"

	"muster/internal/base/slo"
	"muster/internal/replica/engine"
	"muster/internal/replica/pool"
	"muster/internal/step/route"
	"muster/internal/traffic/load"
	"muster/internal/traffic/wire"
	"muster/internal/traffic/workload"
)

// sendKind sends a long stream of one kind. It reports false if the engine would
// not take the request, which is the drill's own and says nothing about the pool.
func (t *trial) sendKind(sender *load.Sender, kind wire.Kinds, firstToken func(load.Result)) (load.Result, bool) {
	tokens := t.longMix().OutputTokens
	body := engine.LongAnswer(t.sample.Identity, t.Traffic.Model, kind, tokens, rand.Uint64())
	request := workload.Request{Path: workload.ChatPath, Body: body, InputTokens: longStreamPrompt, OutputTokens: tokens}
	result := sender.Follow(t.ctx, request, time.Now(), firstToken)
	if result.Status == http.StatusBadRequest || result.Status == http.StatusUnprocessableEntity {
		return result, false
	}
	if kind == wire.Structured { // Nothing in an answer shows that it had a schema.
		result.Kinds |= kind
	}
	return result, true
}

// nextKind takes the kinds in turn, over the whole drill.
func (d *drill) nextKind() wire.Kinds {
	return d.kinds[int(d.kindTurns.Add(1)-1)%len(d.kinds)]
}

// loadKinds opens a stream of each kind on the victim, as far as it has room, and
// returns when they have begun. They may move when the fault comes.
func (t *trial) loadKinds(victim string) {
	options := t.Traffic
	options.Header = http.Header{route.ReplicaHeader: {victim + route.ThenAnyReplica}}
	waiting, cancel := context.WithTimeout(t.ctx, aimPatience)
	defer cancel()
	var begun []context.Context
	// The stream that the victim was chosen by holds one place.
	for range min(len(t.kinds), max(cmp.Or(t.Concurrency, assumedConcurrency)-1, 1)) {
		kind, sender := t.nextKind(), load.New(options)
		beginning, begin := context.WithCancel(waiting)
		begun = append(begun, beginning)
		t.clients.Go(func() {
			defer sender.Close()
			defer begin()
			if result, taken := t.sendKind(sender, kind, func(load.Result) { begin() }); taken {
				t.seen.longStream(result)
			}
		})
		if kind == wire.ToolCalls { // The router holds a call until it is whole, so its client sees no start.
			defer time.AfterFunc(min(t.seen.usual().E2E, longStreamTime/4), begin).Stop()
		}
	}
	for _, beginning := range begun {
		<-beginning.Done()
	}
}

// A loss is what a fault takes from a replica by the pool's own account.
type loss struct {
	replica string
	// all is set if no stream of the load is continued. Otherwise those of kinds are not.
	all   bool
	kinds wire.Kinds
	why   string
}

// explains reports whether r ended with the error event that is promised for it.
func (l loss) explains(r load.Result) bool {

	return r.Outcome == slo.Failed && r.Status == http.StatusOK && r.Replica == l.replica && (l.all || r.Kinds&l.kinds != 0)
}

// lossOn reads from a replica's proof which of its streams a fault will end. A
// probe that could not be run, or has not been, has not shown that any must.
func lossOn(r pool.ReplicaStatus, path string) loss {
	proof := r.Continuation
	l := loss{replica: r.Name, why: cmp.Or(proof.Reason, "the engine cannot continue an answer")}
	if strings.HasPrefix(proof.Reason, "the probe failed") {
		return l
	}
	if l.all = path == workload.CompletionsPath && !proof.Completions || path != workload.CompletionsPath && !proof.Chat; !proof.Chat {
		l.kinds = wire.AllKinds
		return l
	}
	var reasons []string
	for kind := range wire.AllKinds.Each() {
		if found := proof.Proof(kind); !found.Proved && found.Reason != "" {
			l.kinds, reasons = l.kinds|kind, append(reasons, kind.String()+": "+found.Reason)
		}
	}
	if !l.all {
		l.why = strings.Join(reasons, "; ")
	}
	return l
}

// Loss says which of this pool's streams a failed replica takes with it, as a
// clause. It is empty if there are none.
func (r *Report) Loss() string {
	lost := 0
	for _, s := range r.Scenarios {
		lost += s.Ended
	}
	var kinds []string
	for _, k := range r.Kinds {
		if k.Lost || lost > 0 && !k.Continued {
			kinds = append(kinds, k.Kind)
		}
	}
	streams := "streams"
	if len(kinds) > 0 && r.Kinds[0].Continued {
		streams += " with " + strings.Join(kinds, " or ")
	}
	switch {
	case lost > 0:
		return fmt.Sprintf("%s on a failed replica are lost (%d here), since this pool cannot continue them", streams, lost)
	case len(kinds) > 0:
		return streams + " on a failed replica would be lost, since this pool cannot continue them"
	}
	return ""
}
