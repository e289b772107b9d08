package pages

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"muster/internal/config"
	"muster/internal/record/store"
	"muster/internal/step/drain"
	"muster/internal/step/drill"
	"muster/internal/step/measure"
	"muster/internal/step/size"
)

func TestStepsAreMarkedWithTheCommandThatMendsThem(t *testing.T) {
	demand := func(h *history, at time.Time, perMinute int64) {
		if err := h.Store.AddDemand(h.Context(), store.DefaultPool, store.Bucket{Start: at, Arrivals: perMinute}); err != nil {
			h.Fatal(err)
		}
	}
	scale := func(h *history, to int) { h.add(store.KindChange, "", drain.ChangeReport{Action: "scale", To: to}) }
	tooSmall := func(h *history) { // as the first release stored it, with no cause
		scale(h, 3)
		report := drilled(false)
		report.Scenarios[0].Reasons = []string{"the pool is too small: losing one replica leaves 2, and 114/min needs 3"}
		h.add(store.KindDrill, "", report)
	}
	const measureAgain, drillAgain = "measure stale: muster measure --replica NAME", "drill stale: muster drill"
	for name, c := range map[string]struct {
		then func(*history)
		want []string
	}{
		"nothing since":  {func(*history) {}, nil},
		"a deploy":       {func(h *history) { h.deploy(v1, v2, drain.Deployed) }, []string{measureAgain, drillAgain}},
		"a failed one":   {func(h *history) { h.deploy(v1, v2, drain.RolledBack) }, nil},
		"a mere restart": {func(h *history) { h.deploy(v1, v1, drain.Deployed) }, nil},
		"a rollback to the measured version": {func(h *history) {
			h.deploy(v1, v2, drain.Deployed)
			h.deploy(v2, v1, drain.Deployed)
		}, []string{drillAgain}},
		"a start with another command": {func(h *history) {
			h.add(store.KindConfiguration, "", listing(v2).Since(listing(v1)))
		}, []string{measureAgain, drillAgain}},
		"another target": {func(h *history) {
			l := listing(v1)
			l.Settings = append(l.Settings, config.Value{Key: "target", Value: "ttft=1s"})
			h.add(store.KindConfiguration, "", l)
		}, []string{measureAgain + " --target ttft=1s"}},
		"a new measurement": {func(h *history) { h.add(store.KindMeasurement, "", measurement()) },
			[]string{"size stale: muster size --peak 114/min", "route stale: muster reload"}},
		"a trial of other flags, and its sizing": {func(h *history) {
			m, s := measurement(), sizing()
			m.Version, m.Command = v2.ID, v2.Command
			s.Measurement = &size.Basis{Entry: h.add(store.KindMeasurement, "", m)}
			h.add(store.KindSizing, "", s)
		}, nil},
		"a partial or unreadable one": {func(h *history) {
			h.add(store.KindMeasurement, "", measure.Measurement{Confidence: measure.Partial})
			h.add(store.KindMeasurement, "", "not a measurement")
		}, nil},
		"demand that the base carries": {func(h *history) { demand(h, morning.Add(time.Hour), 119) }, nil},
		"demand before the sizing":     {func(h *history) { demand(h, morning, 500) }, nil},
		"demand that grew":             {func(h *history) { demand(h, morning.AddDate(0, 1, 0), 150) }, []string{"size stale: muster size --peak 150/min"}},
		"a drain that timed out in a scale-down": {func(h *history) {
			h.add(store.KindChange, "", drain.ChangeReport{Drains: []drain.DrainReport{{TimedOut: true, Timeout: seconds(60)}, {Timeout: seconds(60)}}})
		}, []string{"drain failed: muster reload"}},
		"a drain that timed out, then an idle shutdown": {func(h *history) {
			h.add(store.KindDrain, "", drain.DrainReport{Cause: drain.CauseShutdown, InFlight: 1, TimedOut: true, Timeout: seconds(60)})
			h.add(store.KindDrain, "", drain.DrainReport{Cause: drain.CauseShutdown, Timeout: seconds(60)})
		}, []string{"drain failed: muster reload"}},
		"a drain that timed out under its own --timeout": {func(h *history) {
			h.add(store.KindDrain, "", drain.DrainReport{InFlight: 1, TimedOut: true, Timeout: seconds(2)})
		}, []string{"drain failed: muster drill drain"}},
		"a drain that timed out, and a longer timeout": {func(h *history) {
			h.add(store.KindDrain, "", drain.DrainReport{InFlight: 1, TimedOut: true, Timeout: seconds(60)})
			l := listing(v1)
			l.Settings = append(l.Settings, config.Value{Key: "drain-timeout", Value: "2m"})
			h.add(store.KindConfiguration, "", l.Since(listing(v1)))
		}, []string{"drain stale: muster drill drain"}},
		"a drain that timed out, then one of an idle replica": {func(h *history) {
			h.add(store.KindDrain, "", drain.DrainReport{InFlight: 1, TimedOut: true, Timeout: seconds(60)})
			h.add(store.KindDrain, "", drain.DrainReport{Timeout: seconds(60)})
		}, []string{"drain failed: muster reload"}},
		"a drain that timed out under a flag": {func(h *history) {
			l := listing(v1)
			l.Settings = append(l.Settings, config.Value{Key: "drain-timeout", Value: "2s", Origin: config.Origin{Source: config.FromFlag}})
			h.add(store.KindConfiguration, "", l)
			h.add(store.KindDrain, "", drain.DrainReport{InFlight: 1, TimedOut: true, Timeout: seconds(2)})
		}, []string{"drain failed: muster config"}},
		"a scale to under the sizing": {func(h *history) { scale(h, 3) }, []string{"size stale: muster scale 4"}},
		"a failed drill":              {func(h *history) { h.add(store.KindDrill, "", drilled(false)) }, []string{"drill failed: muster drill kill"}},
		"a drill that failed for size, and a pass of another": {func(h *history) {
			tooSmall(h)
			h.add(store.KindDrill, "", drill.Report{Passed: true, Scenarios: []drill.Scenario{{Name: "cold", Status: drill.Passed}}})
		}, []string{"size stale: muster scale 4", "drill failed: muster scale 4"}},
		"a drill that failed for size, and its mend": {func(h *history) { tooSmall(h); scale(h, 4) }, []string{"drill failed: muster drill kill"}},
		"a failed drill that has passed since": {func(h *history) {
			h.add(store.KindDrill, "", drilled(false))
			h.add(store.KindDrill, "", drilled(true))
		}, nil},
		"a redacted drill": {func(h *history) { must(h.Store.Redact(h.Context(), alice, "leak", 5)) }, []string{"drill missing: muster drill"}},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHistory(t).fiveSteps()
			c.then(h)
			for _, h.Public = range []bool{false, true} {
				var got []string
				for _, s := range must(h.Overviews(t.Context(), ""))[0].Steps {
					if s.State != Current {
						got = append(got, s.Name+" "+string(s.State)+": "+s.Command)
					}
				}
				if diff := cmp.Diff(c.want, got); diff != "" {
					t.Errorf("public %v (-want +got):\n%s", h.Public, diff)
				}
			}
		})
	}
}

func TestAnEmptyPoolLacksEveryStep(t *testing.T) {
	steps := must(newHistory(t).Overviews(t.Context(), "chat"))[0].Steps
	for _, s := range steps {
		if own, _, _ := strings.Cut(s.Command, " -- "); s.State != Missing || !strings.HasSuffix(own, "--pool chat") {
			t.Errorf("%+v", s)
		}
	}
	if len(steps) != 5 {
		t.Errorf("%d steps", len(steps))
	}
}
