package pages

import (
	"errors"
	"html"
	"math"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"muster/internal/base/invalid"
	"muster/internal/record/store"
	"muster/internal/replica/pool"
	"muster/internal/step/drain"
	"muster/internal/step/route/keys"
)

var tag = regexp.MustCompile(`(?s)<style>.*?</style>|<[^>]*>`)

// words is what a reader sees of a page.
func words(page string) string {
	return strings.Join(strings.Fields(html.UnescapeString(tag.ReplaceAllString(page, " "))), " ")
}

func wantAll(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("missing %q in:\n%.3000s", part, text)
		}
	}
}

func TestTheThreadShowsItsWorking(t *testing.T) {
	h := newHistory(t).fiveSteps()
	h.add(store.KindConfiguration, "Reloaded.", listing(v2).Since(listing(v1)))
	h.add(store.KindNote, "Data of no known type.", map[string]any{"inputs": map[string]float64{"demand_per_s": 2.5}})
	page := h.html(store.Query{})
	wantAll(t, words(page),
		"114/min peak demand in monday.csv, over 1m ÷ 40/min one replica, measured on 2 Mar 2026 (estimate) = 3 to carry the peak, rounded up from 2.85 + 1 spare = 4 replicas",
		"Before: command: llama-server -m /srv/models/a.gguf --port {port} After: command: llama-server -m /srv/models/b.gguf",
		"Time to first token (seconds)", "Time per output token (ms)", "Demand (requests/min)", "target 2s", "chosen 40/min",
		"By Alice (declared) as owner (verified)")
	wantAll(t, page, `Rests on <a href="/thread/1">measurement #1</a>`)
	if outside := regexp.MustCompile(`<script|(src|href)="(https?:|//)|url\(|NaN|ZgotmplZ`).FindString(page); outside != "" {
		t.Errorf("the page holds %q", outside)
	}
	wantAll(t, words(string(must(Render(must(h.Entry(t.Context(), 1)), operator)))), "Prefill speed 2400 tokens/s", "entries that rest on it #2 sizing")
	wantAll(t, Text(must(h.Store.Get(t.Context(), 7))), "inputs demand (per second)  2.5")
}

func TestPagingVisitsEveryEntryOnceInBothDirections(t *testing.T) {
	h := newHistory(t).fiveSteps()
	h.notes(7)
	follow := func(link string) Thread {
		return must(h.Thread(t.Context(), must(ParseQuery(must(url.ParseQuery(link[1:]))))))
	}
	ids := func(page Thread) (all []int64) {
		for _, e := range page.Entries {
			all = append(all, e.ID)
		}
		return all
	}
	page := follow("?kind=note,sizing&limit=3")
	down := ids(page)
	for page.Older != "" {
		page = follow(page.Older)
		down = append(down, ids(page)...)
	}
	up := ids(page)
	for page.Newer != "" {
		page = follow(page.Newer)
		up = append(ids(page), up...)
	}
	if want := []int64{12, 11, 10, 9, 8, 7, 6, 2}; !slices.Equal(down, want) || !slices.Equal(up, want) {
		t.Errorf("going back gives %v, and forward %v; want %v", down, up, want)
	}
	for _, bad := range []string{"kind=memo", "before=x", "after=-1", "limit=1e9", "since=tuesday"} {
		if _, err := ParseQuery(must(url.ParseQuery(bad))); !invalid.Is(err) {
			t.Errorf("%s: %v", bad, err)
		}
	}
}

func TestAReaderOfOnePoolSeesNoOther(t *testing.T) {
	h := newHistory(t).fiveSteps()
	must(h.Store.Append(t.Context(), store.Entry{Pool: "chat", Kind: store.KindNote, Actor: alice, Summary: "ours"}))
	h.Pool = "chat"
	if page := words(h.html(store.Query{Pool: store.DefaultPool})); !strings.Contains(page, "ours") || strings.Contains(page, "40/min") || strings.Contains(page, "default") {
		t.Errorf("the page of pool chat:\n%s", page)
	}
	if _, err := h.Entry(t.Context(), 1); !errors.Is(err, store.ErrNotFound) {
		t.Errorf("another pool's entry: %v", err)
	}
}

func TestTheDashboardAnswersTheThreeQuestions(t *testing.T) {
	show := func(d Dashboard, v Viewer) string { return words(string(must(Render(d, v)))) }
	wantAll(t, show(dashboard(4, 1.6), operator),
		"Inside its target? Yes", "How much headroom? 40% Demand is 96/min, against a capacity of 4 × 40/min = 160/min", "Could it lose a replica now? Yes",
		"In the queue 0", "Demand against capacity (requests/min)", "Drain r1", "Scale pool default")

	failing := dashboard(2, 1.7)
	failing.Pools[0].Change = &drain.Holder{What: "replace r3", Actor: store.Muster, Since: morning, Step: "waiting for r5"}
	reader := Viewer{Visitor: keys.Visitor{Credential: keys.Credential{ID: "1", Name: "tv", Scopes: []keys.Scope{keys.Read}}}}
	page := show(failing, reader)
	wantAll(t, page, "Inside its target? No", "28% over", "Could it lose a replica now? No", "unhealthy its 3 streams made no progress", "Under way: replace r3", "waiting for r5")
	if strings.Contains(page, "Drain r1") || strings.Contains(page, "Scale pool") {
		t.Error("a reader is offered changes")
	}
}

func TestTheDashboardSaysWhenKVMemoryIsShort(t *testing.T) {
	d := dashboard(4, 1.6)
	if page := words(string(must(Render(d, operator)))); strings.Contains(page, "KV") {
		t.Errorf("a pool with no session shows its cache: %s", page)
	}
	d.Pools[0].Cache = pool.Caches{Cache: pool.Cache{Room: 860_000, Used: 700_000, Resident: 9, HitShare: new(0.91)}, Waiting: 14, ShortOf: "memory"}
	d.Replicas[0].Cache = pool.Cache{Room: 430_000, Used: 380_000, Resident: 5}
	wantAll(t, words(string(must(Render(d, operator)))),
		"short of KV memory, not compute", "Sessions resident 9", "Sessions waiting 14", "Cache hits 91%", "700k of 860k", "r1 5 380k of 430k")
}

func TestPlotsPlaceValuesAndLeaveGaps(t *testing.T) {
	drawn := plot{
		X: rateAxis(1), Y: axis{Scale: 1, Cap: 9},
		Series: []series{{Mark: mainLine, Points: []point{{0, 0}, {0.5, 5}, {1, math.NaN()}, {1.25, 1e6}, {1.5, 2}}}},
		Rules:  []rule{{At: 8}},
	}.Draw()
	if got, want := drawn.Shapes[0].Line, "M 0.0,100.0 30.0,50.0M 75.0,0.0 90.0,80.0"; got != want || !drawn.Overflows || drawn.Lines[0].Y1 != "20.0%" {
		t.Errorf("path %q, want %q; drawing %+v", got, want, drawn)
	}
	if last := drawn.XTicks[len(drawn.XTicks)-1]; last != (tick{"100.0%", "100"}) {
		t.Errorf("the last tick is %v", last)
	}
}

func TestEveryKindRendersFromEmptyData(t *testing.T) {
	h := newHistory(t)
	for _, kind := range store.Kinds() {
		page := must(h.Entry(t.Context(), h.add(kind, "summary", struct{}{})))
		wantAll(t, words(string(must(Render(page, operator)))), "#", string(kind), "summary")
	}
	wantAll(t, words(h.html(store.Query{})), "drill failed")
}
