package telemetry

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"muster/internal/testkit/manual"
)

func TestReferenceHasEveryMetric(t *testing.T) {
	// A metric is absent while its figure is unknown, so this pool knows them all.
	state := PoolState{Name: "chat", Capacity: 2, InsideTarget: new(bool), CanLoseOne: new(bool), Headroom: new(float64), Replicas: []ReplicaState{{Name: "r1", Cache: CacheState{Room: 1}}}}
	tel, _ := start(t, Options{AccessLog: os.DevNull, State: func() []PoolState { return []PoolState{state} }})
	tel.Observe(answered(time.Second))
	tel.Observe(refused())
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{tel})
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	table := manual.Header("Metric", "Type", "Labels", "Meaning")
	for _, family := range families {
		var labels []string
		for _, label := range family.GetMetric()[0].GetLabel() {
			labels = append(labels, "`"+label.GetName()+"`")
		}
		table += manual.Row("`"+family.GetName()+"`", strings.ToLower(family.GetType().String()), strings.Join(labels, ", "), manual.Escape(family.GetHelp()))
	}
	manual.Check(t, "metrics.md", "metrics", table)
}
