package serve

import (
	"testing"

	"muster/internal/config"
)

func TestAReloadNamesThePoolsThatCameAndWent(t *testing.T) {
	changes := []config.Change{
		{Key: "keep-replicas"}, {Pool: "chat", Key: "alias"},
		{Pool: "old", Key: "command"}, {Pool: "old", Key: "policy"}, {Pool: "new", Key: "command"},
	}
	with := func(pool string) config.InForce {
		return config.InForce{Settings: []config.Value{{}, {Pool: "chat"}, {Pool: pool}}}
	}
	got := reloadSummary(changes, with("old"), with("new"))
	if want := "Reloaded; changed: alias, keep-replicas, pool new (added), pool old (removed)."; got != want {
		t.Errorf("got %q; want %q", got, want)
	}
}
