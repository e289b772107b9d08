package rig

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"muster/internal/replica/sim"
)

func TestATallyTellsEveryEndingApart(t *testing.T) {
	questions, err := Questions(t.Context(), 1, 8)
	if err != nil {
		t.Fatal(err)
	}
	saying := func(event string) string {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintf(w, "data: %s\n\n", event) }))
		t.Cleanup(server.Close)
		return server.URL
	}
	good, other := sim.Start(t, sim.Options{Speed: 1000}).URL, sim.Start(t, sim.Options{Speed: 1000, Weights: "other"}).URL
	failing := sim.Start(t, sim.Options{Faults: sim.Faults{FailRequests: true}}).URL
	for _, c := range []struct {
		url  string
		want [4]int
	}{
		{url: good, want: [4]int{2, 0, 0, 0}},
		{url: other, want: [4]int{0, 2, 0, 0}},
		{url: failing, want: [4]int{0, 0, 2, 0}},
		{url: saying(`{"error":{"message":"no"}}`), want: [4]int{0, 0, 1, 1}}, // to a call it is half a body
		{url: saying(`{"choices":[{"delta":{"content":"the"}}]}`), want: [4]int{0, 0, 0, 2}},
	} {
		var tally Tally
		tally.Stream(t.Context(), c.url, questions[0])
		tally.Call(t.Context(), c.url, questions[0])
		if got := [4]int{tally.Whole, tally.Wrong, tally.Failed, tally.Cut}; got != c.want {
			t.Errorf("whole, wrong, failed and cut are %v, want %v; %s", got, c.want, tally.Example)
		}
	}
}
