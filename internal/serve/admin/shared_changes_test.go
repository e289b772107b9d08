package admin

import (
	"strings"
	"testing"
	"time"

	"muster/internal/record/store"
	"muster/internal/serve/api"
)

func TestAnEarlierRedactionDoesNotHideThatNoLeaderTookAChange(t *testing.T) {
	var s server
	s.redacted.Store(new(time.Now().Add(-time.Hour)))
	filed := storedView(newChange(store.Muster, api.ChangeRequest{Action: api.Drain, Replica: "u1"}))
	expired := store.Change{Age: 2 * expiry, View: store.View{Full: filed.Bare}}
	if view := s.withoutRedacted(viewOf(expired)); !view.Done || !strings.Contains(view.Error, "no router led the pool") {
		t.Errorf("an expired change is shown as %+v", view)
	}
}
