package pages

import (
	"net/url"
	"slices"
	"strings"
	"testing"

	"muster/internal/record/change"
	"muster/internal/record/store"
	"muster/internal/step/drain"
)

func TestABoundedSearchFindsEveryMatchInBothDirections(t *testing.T) {
	h := newHistory(t)
	h.Reach = 10
	var want []int64
	for _, gap := range []int{0, 8, 0, 25, 0, 0, 0, 0, 9} {
		h.notes(gap)
		want = append(want, h.add(store.KindNote, "kernel update", nil))
	}
	h.notes(12)
	follow := func(link string) Thread {
		return must(h.Thread(t.Context(), must(ParseQuery(must(url.ParseQuery(link[1:]))))))
	}
	const first = "?q=kernel&limit=3"
	if html := string(must(Render(follow(first), operator))); !strings.Contains(html, "Only entries #54 to #63 were searched") || !strings.Contains(html, "before=54") {
		t.Errorf("the first page does not say how far it looked, or does not lead on:\n%s", html)
	}
	for link, next := range map[string]func(Thread) string{
		first:              func(page Thread) string { return page.Older },
		first + "&after=0": func(page Thread) string { return page.Newer },
	} {
		var got []int64
		for link != "" {
			page := follow(link)
			for _, e := range page.Entries {
				got = append(got, e.ID)
			}
			link = next(page)
		}
		if slices.Sort(got); !slices.Equal(got, want) {
			t.Errorf("found %v, want %v", got, want)
		}
	}
}

func TestARemovedPoolShowsItsStepsOnlyByName(t *testing.T) {
	h := newHistory(t).fiveSteps()
	add := func(e store.Entry) { must(h.Store.Append(t.Context(), e)) }
	shown := func() (names []string) {
		for _, o := range must(h.Overviews(t.Context(), "")) {
			names = append(names, o.Pool)
		}
		return names
	}
	served := store.Entry{Pool: "old", Kind: store.KindConfiguration, Actor: alice, Data: store.Encode(listing(v1))}
	add(served)
	add(drain.RemovalEntry(change.New(alice, change.Request{}), "old", "Removed."))
	if got := shown(); !slices.Equal(got, []string{store.DefaultPool}) {
		t.Errorf("after its removal the page shows %v", got)
	}
	if html := h.html(store.Query{Pool: "old"}); !strings.Contains(html, "<bdi>old</bdi> (removed)") {
		t.Errorf("by name it is not shown as removed:\n%s", html)
	}
	add(served)
	if got := shown(); !slices.Contains(got, "old") {
		t.Errorf("served again, the page shows %v", got)
	}
}
