package checklist

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/slo"
	"muster/internal/base/unit"
	"muster/internal/config"
	"muster/internal/record/store"
	"muster/internal/replica/engine"
	"muster/internal/serve/pages"
	"muster/internal/step/drill"
	"muster/internal/step/measure"
	"muster/internal/step/size"
	"muster/internal/traffic/workload"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// original is full of what must stay private, each piece with the word "private".
func original() Artifacts {
	return Artifacts{
		Measurement: &measure.Measurement{
			Rate: 2, Target: must(slo.ParseTarget("ttft=1500ms,tpot=80ms,p95")), Confidence: measure.Estimated, Binding: measure.Errors,
			Budget: unit.Seconds(90 * time.Second), Warnings: []string{"private warning"},
			Command: []string{"private-engine", "--port", "{port}"}, URL: "http://private:8000", Replica: "private-replica",
			Engine: engine.Identity{Kind: engine.LlamaCpp, Model: "/private/models/m```\ncommand: <b>x.gguf"},
			Mix: workload.Mix{Trace: "private.jsonl", InputTokens: 300, OutputTokens: 20, PrefixShare: 0.25,
				Sample: slices.Repeat([]workload.Lengths{{Input: 500, Output: 10}, {Input: 100, Output: 30}}, 20)},
		},
		Sizing: &size.Sizing{Replicas: 9, Base: 6, Spare: 3, SpareAsked: 2, Zones: 3, Growth: 0.07, Peak: 11, PerReplica: 2, Sum: "A peak of 11/s"},
		Drill: &drill.Report{
			Scenarios: []drill.Scenario{{Name: "kill", Status: drill.Failed, Reasons: []string{"private reason"}, Figures: drill.Figures{Requests: 10, Failed: 1}}},
			Limits:    drill.Limits{MaxFailed: 2, MaxGap: unit.Seconds(time.Minute), MaxDetection: 5e9, MaxRecovery: 90e9, MinAttainment: 0.95},
		},
	}
}

func distil(t *testing.T, a Artifacts) Checklist {
	t.Helper()
	s := must(store.Open(t.Context(), t.TempDir()))
	defer s.Close()
	add := func(kind store.Kind, data any) {
		must(s.Append(t.Context(), store.Entry{
			Pool: "private-pool", Kind: kind, Actor: store.Actor{Credential: "private-token", Declared: "private person"},
			Why: "private reason", Summary: "private summary", Data: store.Encode(data),
		}))
	}
	add(store.KindMeasurement, a.Measurement)
	if a.Sizing != nil {
		add(store.KindSizing, a.Sizing)
		add(store.KindDrill, a.Drill)
	}
	return must(Distil(t.Context(), pages.Reader{Store: s, Public: true}, ""))
}

func load(path string) (*config.Config, error) {
	return new(config.Flags).Resolve(config.Inputs{Checklist: path})
}

func TestBothFormsCarryTheRulesAndNothingPrivate(t *testing.T) {
	a, dir := original(), t.TempDir()
	list := distil(t, a)
	if err := list.Write(dir); err != nil {
		t.Fatal(err)
	}
	prose, _, _ := strings.Cut(list.Page, "```yaml")
	if strings.Contains(list.Page, "private") || strings.Contains(prose, "<b>") || strings.Count(list.Page, "```") != 4 || !strings.Contains(prose, "[ ] **Drill") {
		t.Errorf("the page is:\n%s", list.Page)
	}
	for _, name := range []string{PageName, config.FileName} {
		cfg := must(load(filepath.Join(dir, name)))
		pool, steps := cfg.Pools[0], cfg.Pools[0].Procedure
		if pool.Target != a.Measurement.Target || pool.Spare != 2 || steps.Zones != 3 || steps.Growth != 0.07 || steps.Peak != 0 || steps.Budget != 90*time.Second {
			t.Errorf("%s gives %+v", name, pool)
		}
		if got := (drill.Limits{}).Or(steps.Drill); got != a.Drill.Limits {
			t.Errorf("%s gives the limits %+v", name, got)
		}
		if got := workload.ListedMix(steps.Lengths, steps.PrefixShare); describe(got) != describe(a.Measurement.Mix) || len(got.Sample) != 40 {
			t.Errorf("%s gives the workload %s", name, got)
		}
		pairs := Artifacts{Measurement: a.Measurement}.Beside(cfg.Original)
		for _, want := range []Pair{{"one replica", "120/min (estimate)", "120/min (estimate)"}, {"kill", "failed, 9 of 10 answers whole", "-"}} {
			if !slices.Contains(pairs, want) {
				t.Errorf("%v is missing from %v", want, pairs)
			}
		}
	}
}

func TestAMeasurementAloneMakesAChecklistThatSaysWhatIsMissing(t *testing.T) {
	m, dir := original().Measurement, t.TempDir()
	m.Mix = workload.Mix{Path: workload.EmbeddingsPath, InputTokens: 64}
	list := distil(t, Artifacts{Measurement: m})
	if err := list.Write(dir); err != nil || len(list.Warnings) != 4 || strings.Count(list.Page, "Not done") != 4 {
		t.Fatalf("%v, %q and:\n%s", err, list.Warnings, list.Page)
	}
	if steps := must(load(filepath.Join(dir, config.FileName))).Pools[0].Procedure; !steps.Embeddings || steps.InputTokens != 64 {
		t.Errorf("got %+v", steps)
	}
}

func TestWriteReplacesOnlyAChecklist(t *testing.T) {
	list, dir := distil(t, original()), t.TempDir()
	for range 2 {
		if err := list.Write(dir); err != nil {
			t.Fatal(err)
		}
	}
	const own = "command: engine {port}\n"
	path := filepath.Join(dir, config.FileName)
	if err := os.WriteFile(path, []byte(own), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := list.Write(dir); !invalid.Is(err) || string(must(os.ReadFile(path))) != own {
		t.Errorf("writing over the operator's own file gave %v", err)
	}
}
