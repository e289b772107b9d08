package fleet

import (
	"strings"
	"testing"

	"muster/internal/base/invalid"
)

func TestReplicaURLHasOneForm(t *testing.T) {
	for _, text := range []string{"http://gpu1:8000", "gpu1:8000", "http://GPU1:8000/", "http://gpu1:8000/v1/"} {
		if got, err := ParseReplicaURL(text); err != nil || got != "http://gpu1:8000" {
			t.Errorf("%q: got %q, %v", text, got, err)
		}
	}
	for _, text := range []string{"gpu1", "ftp://gpu1", "http://:80", "http://gpu1:99999", "http://me:hunter2@gpu1"} {
		_, err := ParseReplicaURL(text)
		if !invalid.Is(err) || !strings.Contains(err.Error(), "URL") || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s gave %v; want a refusal that names the URL and hides its password", text, err)
		}
	}
}
