package serve

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"muster/internal/record/change"
	"muster/internal/record/store"
	"muster/internal/replica/pool"
	"muster/internal/step/drain"
	"muster/internal/step/drill/check"
	"muster/internal/step/measure"
)

// leaksKey is the state that lists what a check has taken out of rotation.
const leaksKey = "leaks"

// leaks is a pool's copy of that state.
type leaks struct {
	mu   sync.Mutex
	list []pool.Leak
	// unsaved is set while the store lacks some of the list, which holds all the same.
	unsaved bool
}

// syncLeaks stores the leaks that could not be stored before, or else takes up
// the store's, which an earlier muster or another router may have written.
func (p *servedPool) syncLeaks(ctx context.Context) error {
	p.leaks.mu.Lock()
	defer p.leaks.mu.Unlock()
	if p.leaks.unsaved {
		err := p.seat.Term().PutState(ctx, leaksKey, store.Encode(p.leaks.list))
		p.leaks.unsaved = err != nil
		return err
	}
	var stored []pool.Leak
	state, err := p.server.store.State(ctx, p.name, leaksKey)
	if err == nil {
		err = json.Unmarshal(state, &stored)
	}
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return fmt.Errorf("read which replicas of pool %s leak: %w", p.name, err)
	}
	p.leaks.list = stored
	p.pool.SetLeaks(stored)
	return nil
}

// withhold takes the replicas that a check has proved to leak out of rotation.
func (p *servedPool) withhold(ctx context.Context, checked []pool.ReplicaStatus, report *check.Report) error {
	found := leaksIn(checked, report)
	if len(found) == 0 {
		return nil
	}
	p.leaks.mu.Lock()
	p.leaks.list, p.leaks.unsaved = append(p.leaks.list, found...), true
	p.pool.SetLeaks(p.leaks.list)
	p.leaks.mu.Unlock()
	return p.syncLeaks(ctx)
}

// leaksIn blames a whole version if none of its replicas passed, so that scaling
// up does not bring the leak back under a new name.
func leaksIn(checked []pool.ReplicaStatus, report *check.Report) (found []pool.Leak) {
	for _, r := range checked {
		leak := pool.Leak{Version: r.Version, Evidence: report.Leak(r.Name)}
		switch {
		case leak.Evidence == "":
			continue
		case r.Version == "":
			leak.URL = r.URL
		case slices.ContainsFunc(checked, func(o pool.ReplicaStatus) bool {
			return o.Version == r.Version && o.State == pool.Serving && report.Leak(o.Name) == ""
		}):
			leak.Replica = r.Name
		}
		if !slices.Contains(found, leak) {
			found = append(found, leak)
		}
	}
	return found
}

// acceptLeak lets a replica serve again, with those that were out on the same proof.
func (p *servedPool) acceptLeak(ctx context.Context, by *change.Change, r pool.ReplicaStatus) (drain.ChangeReport, error) {
	p.leaks.mu.Lock()
	defer p.leaks.mu.Unlock()
	rest := slices.DeleteFunc(slices.Clone(p.leaks.list), func(l pool.Leak) bool {
		return l.Covers(pool.Member{Name: r.Name, URL: r.URL, Version: r.Version})
	})
	replicas := p.pool.Status().Replicas
	var freed []string
	for _, o := range replicas {
		if o.Leak != "" && !slices.ContainsFunc(rest, func(l pool.Leak) bool { return l.Covers(pool.Member{Name: o.Name, URL: o.URL, Version: o.Version}) }) {
			freed = append(freed, o.Name)
		}
	}
	report := drain.ChangeReport{Action: string(change.Accept), From: len(replicas), To: len(replicas)}
	report.Summary = fmt.Sprintf("Accepted %s, although a check found that %s.", strings.Join(freed, ", "), r.Leak)
	entry := p.entry(by, store.KindChange, report.Summary)
	entry.Data = store.Encode(report)
	// The reason first: a leak must never be accepted without one.
	entry, err := p.server.store.Append(ctx, entry)
	if err == nil {
		err = p.seat.Term().PutState(ctx, leaksKey, store.Encode(rest))
	}
	if err != nil {
		return drain.ChangeReport{}, fmt.Errorf("nothing was accepted, because it could not be stored: %w", err)
	}
	p.leaks.list, p.leaks.unsaved, report.Entry = rest, false, entry.ID
	p.pool.SetLeaks(rest)
	return report, nil
}

// replicaWarnings names the replicas that leak, and the warm-up requests that failed.
func (p *servedPool) replicaWarnings() (found []measure.Mismatch) {
	var leaking []string
	var cold string
	for _, r := range p.pool.Status().Replicas {
		if r.Leak != "" {
			leaking = append(leaking, r.Name)
		}
		if cold == "" && len(r.WarmUpFailures) > 0 {
			cold = fmt.Sprintf("the warm-up of %s was not whole: %s", r.Name, strings.Join(r.WarmUpFailures, "; "))
		}
	}
	if len(leaking) > 0 {
		found = append(found, measure.Mismatch{What: "leak", Message: fmt.Sprintf(
			"out of rotation, since a check found that the engine keeps state from one request to the next: %s; mend that, then deploy or run `muster accept %s --why REASON`",
			strings.Join(leaking, ", "), leaking[0])})
	}
	if cold != "" {
		found = append(found, measure.Mismatch{What: "warm-up", Message: cold})
	}
	return found
}
