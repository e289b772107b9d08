package server

import (
	"testing"

	"muster/internal/config"
	"muster/internal/engine"
	"muster/internal/measure"
	"muster/internal/plan"
	"muster/internal/store"
)

func TestWhichSizingGivesTheCount(t *testing.T) {
	measured := func(kind engine.Kind, model string) measure.Measurement {
		return measure.Measurement{Rate: 1, Simulated: kind == engine.Sim, Engine: engine.Identity{Kind: kind, Model: model}}
	}
	demo, llama := measured(engine.Sim, "sim"), measured(engine.LlamaCpp, "first")
	for name, c := range map[string]struct {
		// The pool was sized from the first.
		measurements []measure.Measurement
		running      engine.Identity
		counts       bool
	}{
		"its own, at a start":                   {[]measure.Measurement{llama}, engine.Identity{}, true},
		"its own, after another model's deploy": {[]measure.Measurement{llama}, measured(engine.LlamaCpp, "second").Engine, true},
		"one whose measurement has no entry":    {nil, engine.Identity{}, true},
		"the demo's":                            {[]measure.Measurement{demo}, engine.Identity{}, false},
		"the demo's, after a real measurement":  {[]measure.Measurement{demo, llama}, engine.Identity{}, false},
	} {
		t.Run(name, func(t *testing.T) {
			thread, err := store.Open(t.Context(), t.TempDir())
			if err != nil {
				t.Fatal(err)
			}
			defer thread.Close()
			record := func(kind store.Kind, data any) {
				entry := store.Entry{Pool: "default", Kind: kind, Actor: store.Muster, Data: store.Encode(data)}
				if _, err := thread.Append(t.Context(), entry); err != nil {
					t.Fatal(err)
				}
			}
			for _, m := range c.measurements {
				record(store.KindMeasurement, m)
			}
			record(store.KindSizing, plan.Sizing{Replicas: 4, Measurement: &plan.Basis{Entry: int64(min(len(c.measurements), 1))}})

			given := config.Pool{Name: "default", Command: []string{"llama-server", "--port", "{port}"}}
			b, err := (&Server{store: thread}).readBasis(t.Context(), given, c.running)
			if err != nil {
				t.Fatal(err)
			}
			if counts := b.settings.Replicas == 4; counts != c.counts {
				t.Errorf("the count is %d, with a sizing of 4", b.settings.Replicas)
			}
		})
	}
}
