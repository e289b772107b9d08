package serve

import (
	"slices"
	"testing"
	"time"

	"muster/internal/base/printable"
	"muster/internal/base/slo"
	"muster/internal/config"
	"muster/internal/record/store"
	"muster/internal/replica/engine"
	"muster/internal/step/measure"
	"muster/internal/step/size"
)

// launch is a command, and the engine that it starts.
type launch struct {
	command []string
	engine  engine.Identity
}

func llama(model string, flags ...string) launch {
	return launch{
		slices.Concat([]string{"llama-server", "-m", model, "--port", "{port}"}, flags),
		engine.Identity{Kind: engine.LlamaCpp, Model: model, Models: []string{model}},
	}
}

var (
	small, tuned, large = llama("small"), llama("small", "-np", "1"), llama("large")
	demo                = launch{[]string{"muster", "sim"}, engine.Identity{Kind: engine.Sim, Model: "sim", Simulated: true}}
)

// life plays a pool's basis through starts, deploys and reloads.
type life struct {
	*basis
	t      *testing.T
	thread *store.Store
	now    present
}

func newLife(t *testing.T) *life {
	thread, err := store.Open(t.Context(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { thread.Close() })
	return &life{t: t, thread: thread}
}

func record[T any](l *life, kind store.Kind, data T, restsOn ...int64) int64 {
	entry, err := l.thread.Append(l.t.Context(), store.Entry{Pool: "default", Kind: kind, Actor: store.Muster, Data: store.Encode(data), RestsOn: restsOn})
	if err != nil {
		l.t.Fatal(err)
	}
	return entry.ID
}

func (l *life) measure(on launch, concurrency int, replica string) int64 {
	return record(l, store.KindMeasurement, measure.Measurement{
		Rate: 1, Target: slo.Target{TTFT: time.Second}, Binding: measure.Errors, Concurrency: concurrency,
		Command: on.command, Engine: on.engine, Simulated: on.engine.Simulated, Replica: replica,
	})
}

func (l *life) size(from int64, replicas int) int64 {
	z := size.Sizing{Replicas: replicas, Base: replicas - 1}
	if from != 0 {
		z.Measurement = &size.Basis{Entry: from}
	}
	return record(l, store.KindSizing, z)
}

func (l *life) take(b *basis, err error) {
	l.t.Helper()
	if l.basis = b; err == nil && !b.undecided {
		err = l.thread.PutState(l.t.Context(), "default", choiceKey, store.Encode(b.choice))
	}
	if err != nil {
		l.t.Fatal(err)
	}
}

// start stops short of the first replica; look goes on from there.
func (l *life) start(on launch) {
	l.t.Helper()
	l.take((&Server{store: l.thread}).startingBasis(l.t.Context(), config.Pool{Name: "default", Command: on.command}, engine.Identity{}))
	l.deploy(on)
}

func (l *life) deploy(on launch) { l.now = present{engine: on.engine, command: on.command} }

func (l *life) look(when occasion) {
	l.t.Helper()
	l.take(l.reread(l.t.Context(), l.thread, l.now, when))
}

func (l *life) expect(after string, replicas, concurrency int) {
	l.t.Helper()
	if got := l.flags().Replicas; got != replicas || l.settings.Concurrency != concurrency {
		l.t.Errorf("after %s there are %d replicas with a cap of %d; want %d and %d", after, got, l.settings.Concurrency, replicas, concurrency)
	}
}

func TestAnArtifactCountsOnlyForWhatItWasMadeOn(t *testing.T) {
	l := newLife(t)
	l.size(l.measure(small, 8, ""), 4)
	l.size(l.measure(tuned, 1, ""), 9)
	l.size(l.measure(demo, 3, ""), 7)
	l.start(small)
	l.expect("a start", 4, 8)
	l.start(tuned)
	l.expect("a start with other flags", 9, 1)
	l.start(large)
	l.look(serving)
	if l.expect("a start of another model", 1, 0); !l.settings.Target.IsZero() || l.sizing != nil || !l.flags().Unsized {
		t.Errorf("another model has the target %v and the sizing %+v", l.settings.Target, l.sizing)
	}
}

func TestALookChangesNothingUntilItIsApplied(t *testing.T) {
	l := newLife(t)
	l.size(l.measure(small, 8, ""), 4)
	l.start(small)
	l.size(l.measure(small, 2, ""), 2)
	l.size(l.measure(tuned, 1, ""), 9)
	l.look(serving)
	if l.expect("a look", 4, 8); l.base() != 3 || len(l.unused(4)) != 2 {
		t.Errorf("the base is %d, and the warnings are %v", l.base(), l.unused(4))
	}
	l.start(small)
	l.expect("a restart", 4, 8)
	l.look(applying)
	l.expect("a reload", 2, 2)

	l.measure(small, 5, "r1")
	l.look(serving)
	l.expect("the measurement of a replica", 2, 5)
	l.size(0, 6)
	l.start(small)
	l.expect("a sizing made while no server ran", 6, 5)
}

func TestALookIsHeldBackThoughItsServerWasKilledAtOnce(t *testing.T) {
	l := newLife(t)
	l.size(l.measure(small, 8, ""), 4)
	l.start(small)
	if err := NoteLook(t.Context(), l.thread, "default", l.size(l.measure(small, 2, ""), 2)); err != nil {
		t.Fatal(err)
	}
	l.start(small)
	l.expect("a restart", 4, 8)
	l.size(0, 6)
	l.start(small)
	l.expect("a sizing made while no server ran", 6, 8)
}

func TestADeployKeepsTheCountAndNotTheCap(t *testing.T) {
	l := newLife(t)
	l.size(l.measure(small, 8, ""), 4)
	l.start(small)
	l.deploy(tuned)
	l.look(serving)
	if l.expect("a deploy of other flags", 4, 0); l.settings.Target.IsZero() || l.settings.PerReplica != 1 {
		t.Errorf("the target is %v, and the rate %v", l.settings.Target, l.settings.PerReplica)
	}
	l.measure(large, 3, "")
	l.look(serving)
	l.deploy(large)
	l.look(applying)
	if l.expect("a deploy of a model that was tried", 4, 3); l.sizing != nil {
		t.Errorf("the pool is held against %+v", l.sizing)
	}
	l.start(small)
	l.expect("a restart, at which the deploy stands", 4, 3)
}

func TestTheSizingOfAURLGivesTheCountOnceTheModelIsKnown(t *testing.T) {
	for on, want := range map[*launch]int{&small: 4, &large: 1} {
		l := newLife(t)
		l.size(l.measure(launch{engine: small.engine}, 8, ""), 4)
		if l.start(*on); !l.undecided || l.flags().Replicas != 1 {
			t.Errorf("%d are started before the model is known", l.flags().Replicas)
		}
		if l.take((&Server{store: l.thread}).startingBasis(t.Context(), l.given, on.engine)); l.flags().Replicas != want {
			t.Errorf("%s gets %d replicas, want %d", on.engine, l.flags().Replicas, want)
		}
	}
}

func TestAStoreWithNoChoiceGoesOnFromItsLastConfiguration(t *testing.T) {
	l := newLife(t)
	measured := l.measure(launch{engine: small.engine}, 8, "")
	listing := config.InForce{Settings: []config.Value{{Key: "command", Value: printable.Command(small.command)}}}
	record(l, store.KindConfiguration, listing, measured, l.size(measured, 4))
	l.start(small)
	l.expect("an upgrade", 4, 8)
}
