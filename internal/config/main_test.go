package config

import (
	"strings"
	"testing"

	"muster/internal/base/invalid"
	"muster/internal/testkit"
)

func TestMain(m *testing.M) { testkit.RunSeeded(m) }

// wantInvalid checks that err gives exit code 2 and says each of the phrases.
func wantInvalid(t *testing.T, err error, phrases ...string) {
	t.Helper()
	if !invalid.Is(err) {
		t.Errorf("got %v; want an Invalid error that says %q", err, phrases)
		return
	}
	for _, phrase := range phrases {
		if !strings.Contains(err.Error(), phrase) {
			t.Errorf("%q does not say %q", err, phrase)
		}
	}
}
