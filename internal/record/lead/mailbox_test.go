package lead

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"muster/internal/record/change"
	"muster/internal/record/store"
)

func TestAChangeThatNoLeaderTookEndsAtItsExpiryAndSaysSo(t *testing.T) {
	filed := storedView(change.New(store.Muster, change.Request{Action: change.Drain, Replica: "u1"}).View())
	view := viewOf(store.Change{Age: 2 * expiry, View: store.View{Full: filed.Bare}})
	// With no time of its end, any earlier redaction would hide the error.
	if !view.Done || !strings.Contains(view.Error, "no router led the pool") || view.Ended.Before(time.Now()) {
		t.Errorf("an expired change is shown as %+v", view)
	}
}

func TestAChangeIsFiledInFormat1(t *testing.T) {
	const filed = `{"actor":{"credential":"owner","declared":"ada"},"request":{"action":"deploy","pool":"p","why":"new","deploy":{"command":["engine"],"canary_s":2}}}`
	var c change.Change
	if err := json.Unmarshal([]byte(filed), &c); err != nil {
		t.Fatal(err)
	}
	if c.Actor.Declared != "ada" || c.Action != change.Deploy || !slices.Equal(c.Deploy.Command, []string{"engine"}) || string(store.Encode(&c)) != filed {
		t.Errorf("it is filed again as %s", store.Encode(&c))
	}
}
