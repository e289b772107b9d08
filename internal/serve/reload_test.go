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
	got := reloadSummary(changes, []config.Pool{{Name: "chat"}, {Name: "old"}}, []config.Pool{{Name: "chat"}, {Name: "new"}})
	if want := "Reloaded; changed: alias, keep-replicas, pool new (added), pool old (removed)."; got != want {
		t.Errorf("got %q; want %q", got, want)
	}
}
