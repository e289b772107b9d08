package pages

import (
	"fmt"
	"net/url"
	"testing"
	"time"

	"muster/internal/record/store"
	"muster/internal/replica/pool"
	"muster/internal/step/drain"
)

// longHistory is mostly health changes and drains, with the five steps and a
// deploy in every hundred entries, and a week of demand after the last sizing.
func longHistory(b *testing.B, entries int) *history {
	h := newHistory(b)
	m, s := measurement(), sizing()
	hundred := []store.Entry{
		{Kind: store.KindMeasurement, Summary: m.Summary(), Data: store.Encode(m)},
		{Kind: store.KindSizing, Summary: s.Summary(), Data: store.Encode(s)},
		{Kind: store.KindConfiguration, Summary: "Serving 4 replicas.", Data: store.Encode(listing(v1))},
		{Kind: store.KindDeploy, Summary: "Restarted 4 replicas.", Data: store.Encode(drain.DeployReport{Result: drain.Deployed, From: v1, To: v1})},
		{Kind: store.KindDrill, Summary: "The drill passed.", Data: store.Encode(drilled(true))},
	}
	for i := len(hundred); i < 100; i++ {
		e := store.Entry{Kind: store.KindHealth, Summary: "r2 left the rotation: dial tcp 10.0.0.2:8000: connection refused.", Data: store.Encode(pool.Event{Replica: "r2", Kind: pool.EventEjected})}
		if i%4 == 0 {
			e = store.Entry{Kind: store.KindDrain, Why: "kernel update", Summary: "Drained r2 in 3.2s.", Data: store.Encode(drain.DrainReport{Replica: "r2", Timeout: seconds(60)})}
		}
		hundred = append([]store.Entry{e}, hundred...)
	}
	for written := 0; written < entries; written += len(hundred) {
		for i := range hundred {
			hundred[i].Actor, hundred[i].Time, hundred[i].RestsOn = alice, morning, []int64{int64(written - i%5)}
		}
		if err := h.Store.AppendAll(b.Context(), hundred); err != nil {
			b.Fatal(err)
		}
	}
	week := make([]store.Bucket, 7*24*time.Hour/store.DemandStep)
	for i := range week {
		week[i] = store.Bucket{Start: morning.Add(time.Duration(i) * store.DemandStep), Arrivals: int64(i % 17)}
	}
	if err := h.Store.AddDemand(b.Context(), store.DefaultPool, week...); err != nil {
		b.Fatal(err)
	}
	return h
}

// BenchmarkThread reads and renders pages of a 100,000-entry thread.
func BenchmarkThread(b *testing.B) {
	h := longHistory(b, 100_000)
	h.Reach = PageReach
	for _, c := range [][2]string{
		{"newest", ""}, {"middle", "before=50000"}, {"only plots", "kind=measurement,sizing"},
		{"search", "q=kernel"}, {"search with no match", "q=absent"}, {"name with no match", "by=nobody"},
	} {
		b.Run(c[0], func(b *testing.B) {
			query := must(ParseQuery(must(url.ParseQuery(c[1]))))
			for b.Loop() {
				must(Render(must(h.Thread(b.Context(), query)), operator))
			}
		})
	}
	b.Run("one entry", func(b *testing.B) {
		for b.Loop() {
			must(Render(must(h.Entry(b.Context(), 49_997)), operator))
		}
	})
}

// BenchmarkExport reports the time per entry, which is level if export is linear.
func BenchmarkExport(b *testing.B) {
	for _, entries := range []int{1_000, 10_000, 100_000} {
		b.Run(fmt.Sprint(entries), func(b *testing.B) {
			h := longHistory(b, entries)
			for b.Loop() {
				h.export(b.TempDir(), true)
			}
			b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*entries), "µs/entry")
		})
	}
}
