package local

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"muster/internal/replica/fleet"
)

// mirrorEvery paces a process that reads the records of another.
const mirrorEvery = 50 * time.Millisecond

// recorder is a part that keeps records of its replicas in the state folder.
type recorder interface {
	part
	Recorded() ([]fleet.Event, error)
	Reset()
}

// kept is a recorder that runs only while this process has custody, and is mirrored
// otherwise. Across those changes it reports only what has really changed.
type kept struct {
	recorder
	// turns carries each change of custody to Run.
	turns chan turn

	mu      sync.Mutex
	custody bool
	// began is set by Run, which a router calls only once it has found its place.
	began bool
	// told is the last Added or Down of each replica that is not gone.
	told   map[string]fleet.Event
	synced bool
}

// turn is a change of custody. Run closes done once it is in force.
type turn struct {
	custody bool
	done    chan struct{}
}

func keep(r recorder, custody bool) *kept {
	return &kept{recorder: r, turns: make(chan turn), custody: custody, told: map[string]fleet.Event{}}
}

func (k *kept) hasCustody() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.custody
}

func (k *kept) turn(ctx context.Context, custody bool) {
	k.mu.Lock()
	began := k.began
	if !began {
		k.custody = custody
	}
	k.mu.Unlock()
	if !began {
		return
	}
	t := turn{custody, make(chan struct{})}
	select {
	case k.turns <- t:
		<-t.done
	case <-ctx.Done():
	}
}

func (k *kept) Run(ctx context.Context, report func(fleet.Event)) (err error) {
	k.mu.Lock()
	k.began = true
	k.mu.Unlock()
	for t := (turn{k.hasCustody(), make(chan struct{})}); err == nil && t.done != nil; {
		k.mu.Lock()
		k.custody = t.custody
		k.mu.Unlock()
		if t.custody {
			t, err = k.tend(ctx, report, sync.OnceFunc(func() { close(t.done) }))
		} else {
			close(t.done)
			t, err = k.mirror(ctx, report)
		}
	}
	return err
}

// tend and mirror return the next turn, or a zero one when ctx ends.
func (k *kept) tend(ctx context.Context, report func(fleet.Event), adopted func()) (next turn, err error) {
	defer adopted()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ended := make(chan error, 1)
	go func() {
		var found []fleet.Event
		adopting := true // The recorder reports under its own lock.
		ended <- k.recorder.Run(ctx, func(event fleet.Event) {
			switch {
			case adopting && event.Kind == fleet.Added:
				found = append(found, event)
			case event.Kind == fleet.Synced:
				adopting = false
				k.match(found, report)
				adopted()
			default:
				k.tell(event, report)
			}
		})
	}()
	select {
	case next = <-k.turns:
		cancel()
		<-ended
		k.Reset()
	case err = <-ended:
	}
	return next, err
}

func (k *kept) mirror(ctx context.Context, report func(fleet.Event)) (turn, error) {
	ticker := time.NewTicker(mirrorEvery)
	defer ticker.Stop()
	for {
		if events, err := k.Recorded(); err == nil {
			k.match(events, report)
		} else if !k.synced {
			return turn{}, err
		}
		select {
		case <-ticker.C:
		case next := <-k.turns:
			return next, nil
		case <-ctx.Done():
			return turn{}, nil
		}
	}
}

func (k *kept) tell(event fleet.Event, report func(fleet.Event)) {
	k.mu.Lock()
	switch event.Kind {
	case fleet.Added, fleet.Down:
		k.told[event.Replica.Name] = event
	case fleet.Gone:
		delete(k.told, event.Replica.Name)
	default:
	}
	k.mu.Unlock()
	report(event)
}

// match reports how the replicas that exist differ from what has been reported.
func (k *kept) match(present []fleet.Event, report func(fleet.Event)) {
	k.mu.Lock()
	told := maps.Clone(k.told)
	k.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(told)) {
		was := told[name].Replica
		i := slices.IndexFunc(present, func(e fleet.Event) bool { return e.Replica.Name == name })
		if i < 0 || present[i].Replica.Spec.Version() != was.Spec.Version() {
			k.tell(fleet.Event{Kind: fleet.Gone, Replica: was}, report)
			delete(told, name)
		}
	}
	for _, now := range present {
		was, known := told[now.Replica.Name]
		same := was.Replica.PID == now.Replica.PID && was.Replica.URL == now.Replica.URL
		if known && was.Kind == fleet.Added && !same && now.Kind == fleet.Added {
			k.tell(fleet.Event{Kind: fleet.Down, Replica: was.Replica, Evidence: "ended"}, report)
		}
		if !known || was.Kind != now.Kind || !same && now.Kind == fleet.Added {
			k.tell(now, report)
		}
	}
	if !k.synced {
		k.synced = true
		report(fleet.Event{Kind: fleet.Synced})
	}
}

func (k *kept) Apply(ctx context.Context, want fleet.Desired) error {
	if !k.hasCustody() {
		return nil
	}
	return k.recorder.Apply(ctx, want)
}

// commandAt returns the command of the replica that was reported at a URL.
func (k *kept) commandAt(url string) []string {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, event := range k.told {
		if event.Replica.URL == url {
			return event.Replica.Spec.Command
		}
	}
	return nil
}

func (f *local) Take(ctx context.Context) { f.turn(ctx, true) }

func (f *local) Yield() { f.turn(context.Background(), false) }

func (f *local) turn(ctx context.Context, custody bool) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(f.ran, cancel)()
	for _, k := range f.kept {
		k.turn(ctx, custody)
	}
}
